"""How a model of MLT reads rows. `wean.models.load` imports this when it meets such a model."""

from tokenizers import Tokenizer, models
from transformers import PreTrainedConfig, PreTrainedTokenizerBase, PreTrainedTokenizerFast

from wean.encoding.tokens import Encoder
from wean.paper.mlt.compact import CompactEncoder
from wean.paper.mlt.compact_model import MltConfig
from wean.paper.mlt.mark import Mark
from wean.paper.mlt.text import ThinkingEncoder


def reads_text(config: PreTrainedConfig) -> bool:
    return not isinstance(config, MltConfig)


def empty_tokenizer() -> PreTrainedTokenizerFast:
    """For the compact model, whose encoder makes its tokens from no text."""
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel({}, "")))


def load_paper_encoder(
    config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase
) -> Encoder | None:
    """None for a model that has nothing to do with MLT."""
    if isinstance(config, MltConfig):
        return CompactEncoder(config.vocabulary)
    mark = Mark.from_config(config.to_dict())
    return ThinkingEncoder(mark.task, tokenizer) if mark else None
