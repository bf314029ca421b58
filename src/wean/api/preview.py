"""Looking at a run before it starts. With no model, nothing heavy is imported."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from wean.data.example import Example
from wean.data.idle_settings import warn_of_idle
from wean.data.knowledge import Hint
from wean.encoding.layout import lay_out
from wean.encoding.passages import Passage, from_layout, from_tokens
from wean.encoding.renderer import ExampleRenderer, Length, draw_hints, measure
from wean.encoding.tokens import Encoder
from wean.errors import WeanError, map_rows
from wean.runs.config import from_yaml, overlay, split_arguments
from wean.settings import PathLike, PreviewSettings, StatsSettings
from wean.tables.table import Source
from wean.training.plan import Plan, make_plan
from wean.training.stats import Stats, survey
lazy from wean.models.encoding import Encoding

_OF_TOKENS = ("prompt_format", "shed_hints", "trust_remote_code")


@dataclass(frozen=True)
class PreviewRow:
    row: int
    hints: list[str]
    prompt: str
    """The text that carries no loss."""
    target: str
    passages: list[Passage] = field(repr=False)
    """The same text in the order that the model reads it, with the hints told apart."""


def preview(
    data: Source | None = None,
    *,
    knowledge: Source | None = None,
    eval_data: Source | None = None,
    config: PathLike | None = None,
    encoder: Encoder | None = None,
    **settings: Any,
) -> list[PreviewRow]:
    """The first `rows` rows, as the model sees them at `progress`.

    `settings` are the flags of `wean preview`, with underscores.
    """
    files = {"data": data, "knowledge": knowledge, "eval_data": eval_data}
    plan, chosen = _plan(PreviewSettings, config, files | settings, bool(encoder))
    examples = plan.examples[: chosen.rows or None]
    if renderer := _build_renderer(plan, chosen, encoder):
        measure(renderer, examples, may_shed=chosen.shed_hints)

    def show(example: Example) -> PreviewRow:
        hints: Sequence[Hint]
        asked = plan.curriculum.as_asked(example, chosen.progress, chosen.seed)
        if renderer:
            shown = renderer(example, chosen.progress)
            hints = shown.hints
            marked = lay_out(asked, hints, chosen, marked=True)
            passages = from_tokens(shown.sequences, renderer.encoder, marked)
        else:
            hints = draw_hints(plan.curriculum, asked, chosen.progress, chosen.seed)
            passages = _without_model(asked, hints, chosen)
        prompt = "".join(text for kind, text in passages if kind != "target")
        target = "".join(text for kind, text in passages if kind == "target")
        return PreviewRow(example.row, [hint.text for hint in hints], prompt, target, passages)

    return map_rows(show, examples, lambda example: example.where)


def stats(
    data: Source | None = None,
    *,
    knowledge: Source | None = None,
    eval_data: Source | None = None,
    config: PathLike | None = None,
    encoder: Encoder | None = None,
    **settings: Any,
) -> Stats:
    """The lengths of the training rows, and how often each hint is needed and will be shown."""
    files = {"data": data, "knowledge": knowledge, "eval_data": eval_data}
    plan, chosen = _plan(StatsSettings, config, files | settings, bool(encoder))
    if renderer := _build_renderer(plan, chosen, encoder):
        # Lengths are what a user chooses a limit by, so a row that is too long is not refused.
        return survey(plan, measure(renderer, plan.training, may_shed=True), renderer)

    def characters(example: Example) -> Length:
        hinted = _without_model(example, plan.curriculum.longest(example), chosen)
        bare = _without_model(example, [], chosen)
        target = [passage for passage in bare if passage.kind == "target"]
        return Length(*(sum(len(text) for _, text in part) for part in (hinted, bare, target)))

    lengths = map_rows(characters, plan.training, lambda example: example.where)
    return survey(plan, lengths, None)


def _plan[Kind: StatsSettings](
    kind: type[Kind], config: PathLike | None, given: dict[str, Any], has_encoder: bool
) -> tuple[Plan, Kind]:
    files, settings = split_arguments(kind, overlay(from_yaml(config, kind), given), "data")
    plan = make_plan(files, settings)
    untokenised = [] if settings.model else [(_OF_TOKENS, "there is no --model")]
    also = [] if has_encoder else untokenised
    warn_of_idle(settings, plan.knowledge, plan.examples.sample, also=also)
    return plan, settings


def _without_model(
    example: Example, hints: Sequence[Hint], settings: StatsSettings
) -> list[Passage]:
    return from_layout(lay_out(example, hints, settings, marked=True), example.is_chat)


def _build_renderer(
    plan: Plan, settings: StatsSettings, encoder: Encoder | None
) -> ExampleRenderer | None:
    if settings.model is None:
        if encoder is not None:
            return ExampleRenderer(plan.curriculum, encoder, settings.seed, settings.max_length)
        if settings.max_length:
            raise WeanError("--max-length counts tokens, so it needs --model.")
        return None
    encoding = Encoding.load(settings.model, settings, plan.rows, encoder)
    return encoding.renderer(plan.curriculum, settings.seed)
