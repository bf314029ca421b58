"""Scoring a model on examples, with their hints and without."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from accelerate.utils import gather_object
from torch import distributed, nn

from wean.data.example import Example, is_text_only
from wean.encoding.formats import THINK_CLOSES
from wean.encoding.renderer import FINAL_PROGRESS, ExampleRenderer, RenderedExample
from wean.encoding.tokens import Tokens, extract_answer
from wean.evaluation.metrics import Answer, build_metrics, main_metric
from wean.generation.decoding import answer
from wean.generation.likelihood import Likelihood, score_rows
from wean.packing.batcher import Batcher
from wean.runs.scores import CONDITIONS, Evaluation
from wean.settings import ScoringSettings


@dataclass(frozen=True)
class _Outcome:
    prediction: str
    likelihood: Likelihood


class Reply(NamedTuple):
    text: str
    expected: str
    score: float
    """By the main metric."""
    loss: float
    """For each token of the expected answer."""


class Evaluator:
    def __init__(self, with_context: ExampleRenderer, settings: ScoringSettings) -> None:
        self.renderer = with_context
        self._settings = settings
        self._metrics = build_metrics(settings.metric)
        self.main_metric = main_metric(settings.metric)

    def __call__(
        self,
        model: nn.Module,
        batcher: Batcher,
        examples: Sequence[Example],
        on_progress: Callable[[float], object] = lambda share_done: None,
    ) -> Evaluation:
        bare = [self.renderer.bare(example) for example in examples]
        hinted = [self.renderer(example, FINAL_PROGRESS) for example in examples]
        # A row with no hints is the same in both conditions, and is run once.
        differing = [index for index, shown in enumerate(hinted) if shown.hints]
        outcomes = self._run(model, batcher, bare + [hinted[n] for n in differing], on_progress)
        without = outcomes[: len(examples)]
        changed = dict(zip(differing, outcomes[len(examples) :], strict=True))
        with_hints = [changed.get(index, outcome) for index, outcome in enumerate(without)]

        references = [self._reference(e, shown) for e, shown in zip(examples, bare, strict=True)]
        predictions: list[dict[str, Any]] = [
            {"row": example.row, "prompt": _prompt(example), "reference": reference}
            for example, reference in zip(examples, references, strict=True)
        ]
        totals = []
        for condition, results in zip(CONDITIONS, (with_hints, without), strict=True):
            answers = [
                Answer(result.prediction, reference, example.columns, example.where)
                for result, reference, example in zip(results, references, examples, strict=True)
            ]
            totals.append({"rows": len(examples), **self._summarise(answers, results)})
            for record, scored_answer, result in zip(predictions, answers, results, strict=True):
                scores = self._summarise([scored_answer], [result])
                record[condition] = {"prediction": result.prediction, **scores}
        return Evaluation(totals[0], totals[1], any(e.oracle for e in examples), predictions)

    def replies(
        self,
        model: nn.Module,
        batcher: Batcher,
        examples: Sequence[Example],
        *,
        with_hints: bool,
        length_examples: Sequence[Example] = (),
    ) -> list[Reply]:
        """In one condition only. A reply may be as long as one to a row of `length_examples`."""
        show = self.renderer if with_hints else self.renderer.bare
        rows = [show(example, FINAL_PROGRESS) for example in examples]
        outcomes = self._run(model, batcher, rows, lambda share_done: None, length_examples)
        replies = []
        for example, shown, outcome in zip(examples, rows, outcomes, strict=True):
            expected, (loss, _, tokens) = self._reference(example, shown), outcome.likelihood
            scored_answer = Answer(outcome.prediction, expected, example.columns, example.where)
            # A built-in question has no columns for a user's own metric to read.
            metric = self._metrics[self.main_metric if example.columns else "exact_match"]
            replies.append(
                Reply(outcome.prediction, expected, metric([scored_answer]), loss / tokens)
            )
        return replies

    def score(
        self,
        model: nn.Module,
        batcher: Batcher,
        rows: Sequence[Sequence[Tokens]],
        batch_size: int | None = None,
    ) -> list[Likelihood]:
        mine = _my_share(range(len(rows)), batcher)
        batch_size = batch_size or self._settings.eval_batch_size
        scores = score_rows(model, batcher, [rows[index] for index in mine], batch_size)
        return _gather(list(zip(mine, scores, strict=True)))

    def _run(
        self,
        model: nn.Module,
        batcher: Batcher,
        rows: Sequence[RenderedExample],
        on_progress: Callable[[float], object],
        length_examples: Sequence[Example] = (),
    ) -> list[_Outcome]:
        encoder, size = self.renderer.encoder, self._settings.eval_batch_size
        longest_reply = max(
            map(_reply, [*rows, *map(self.renderer.bare, length_examples)]), key=len
        )
        # Replies that have no stop token can end only by their length.
        length_factor = 2 if longest_reply[-1] in encoder.stop_ids else 1
        max_tokens = self._settings.max_new_tokens or length_factor * len(longest_reply)
        mine = _my_share(sorted(range(len(rows)), key=lambda n: rows[n].length), batcher)

        outcomes = []
        with batcher.running():
            for start in range(0, len(mine), size):
                members = mine[start : start + size]
                part = [rows[index].sequences for index in members]
                answers = answer(model, batcher, part, encoder.stop_ids, max_tokens)
                for index, (likelihood, reply) in zip(members, answers, strict=True):
                    outcomes.append((index, _Outcome(extract_answer(encoder, reply), likelihood)))
                on_progress(len(outcomes) / len(mine))
        return _gather(outcomes)

    def _reference(self, example: Example, shown: RenderedExample) -> str:
        turn = example.messages[example.trained_turns[-1]]
        if is_text_only(turn) and THINK_CLOSES not in turn["content"]:
            return str(turn["content"])
        return extract_answer(self.renderer.encoder, _reply(shown)[:-1])

    def _summarise(
        self, answers: Sequence[Answer], outcomes: Sequence[_Outcome]
    ) -> dict[str, float]:
        loss, correct, tokens = Likelihood.total(outcome.likelihood for outcome in outcomes)
        scores = {name: metric(answers) for name, metric in self._metrics.items()}
        return {**scores, "token_accuracy": correct / tokens, "loss": loss / tokens}


def _prompt(example: Example) -> Any:
    """With no hint: a text, or the messages of a chat before its last answer."""
    asked = example.messages[: example.trained_turns[-1]]
    return list(map(dict, asked)) if example.is_chat else asked[0]["content"]


def _my_share(indices: Sequence[int], batcher: Batcher) -> Sequence[int]:
    """Each process takes some of the rows, or in lockstep all."""
    if distributed.is_available() and distributed.is_initialized() and not batcher.lockstep:
        return indices[distributed.get_rank() :: distributed.get_world_size()]
    return indices


def _gather[Result](by_index: list[tuple[int, Result]]) -> list[Result]:
    """Every process gets the result of every row."""
    gathered = dict(gather_object(by_index))
    return [gathered[index] for index in range(len(gathered))]


def _reply(shown: RenderedExample) -> Sequence[int]:
    return shown.sequences[-1].last_reply
