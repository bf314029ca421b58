"""A model's way of reading rows, loaded without its weights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from wean.curriculum.base import Curriculum
from wean.curriculum.dropout import every_hint
from wean.data.example import Example, sample_evenly
from wean.encoding.renderer import FINAL_PROGRESS, ExampleRenderer, measure
from wean.encoding.text import TextEncoder
from wean.encoding.tokens import Encoder
from wean.errors import WeanError
from wean.models.load import (
    Loaded,
    load_config,
    load_tokenizer,
    paper_support,
    position_limit,
    unwrap,
)
from wean.models.quantisation import require_quantisable
from wean.runs.directory import find_model
from wean.settings import (
    AskSettings,
    AuditSettings,
    PromptSettings,
    StatsSettings,
    TrainerSettings,
    TrainSettings,
)

_ROWS_FOR_CONTROLS = 100


@dataclass(frozen=True)
class Encoding:
    tokenizer: PreTrainedTokenizerBase
    encoder: Encoder
    max_length: int | None
    model_limit: int | None = None

    @classmethod
    def load(
        cls,
        model: str,
        settings: StatsSettings | TrainSettings | AskSettings | AuditSettings,
        examples: Iterable[Example],
        encoder: Encoder | None,
        loaded: Loaded | None = None,
    ) -> Self:
        """Every command comes here before it loads weights, so it refuses a wrong --quantize."""
        if loaded:
            tokenizer, config = loaded.tokenizer, unwrap(loaded.model).config
        else:
            location, trust = find_model(model)[0], settings.trust_remote_code
            config = load_config(location, trust)
            tokenizer = load_tokenizer(location, config, trust)
        if bits := getattr(settings, "quantize", None):
            require_quantisable(config, bits, is_loaded=bool(loaded))
        return cls.from_tokenizer(tokenizer, config, settings, examples, encoder)

    @classmethod
    def from_tokenizer(
        cls,
        tokenizer: PreTrainedTokenizerBase,
        config: PreTrainedConfig,
        settings: PromptSettings,
        examples: Iterable[Example],
        encoder: Encoder | None,
    ) -> Self:
        limit = position_limit(config)
        if limit and settings.max_length and settings.max_length > limit:
            raise WeanError(
                f"--max-length {settings.max_length} is more than the {limit:,} the model takes."
            )
        if encoder is None and (paper := paper_support(config.to_dict())):
            encoder = paper.load_paper_encoder(config, tokenizer)
        if encoder is None:
            encoder = TextEncoder(tokenizer, settings, has_chats=any(e.is_chat for e in examples))
        return cls(tokenizer, encoder, settings.max_length or limit, limit)

    def controls(self, rows: Sequence[Example]) -> dict[str, int]:
        """The added tokens that the model is to write in reply to rows like these, with ids."""
        written = set(self.encoder.stop_ids[:1])
        for row in sample_evenly(rows, _ROWS_FOR_CONTROLS):
            for tokens in self.encoder(row, [], FINAL_PROGRESS):
                written.update(tokens.ids[index] for index in tokens.supervised)
        return {token: n for token, n in self.tokenizer.get_added_vocab().items() if n in written}

    def renderer(self, curriculum: Curriculum, seed: int) -> ExampleRenderer:
        return ExampleRenderer(curriculum, self.encoder, seed, self.max_length, self.model_limit)

    def with_context(
        self, settings: TrainSettings | TrainerSettings | AskSettings, rows: Sequence[Example]
    ) -> ExampleRenderer:
        """The renderer for evaluating, once `rows` are known to fit it."""
        renderer = self.renderer(every_hint(settings), settings.seed)
        measure(renderer, rows, may_shed=settings.shed_hints)
        return renderer
