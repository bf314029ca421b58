"""A chat template that brings its own system prompt, for conversations that have none."""

import copy
import json
import logging
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from wean.encoding.layout import GAP

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

_PROBE = "wean-probe"
_OPENING = "{%- if messages[0]['role'] not in ['system', 'developer'] %}"
_AS_A_TURN = "{%- set messages = [{'role': 'system', 'content': TEXT}] + messages %}"
_AS_PARTS = _AS_A_TURN.replace("TEXT", "[{'type': 'text', 'text': TEXT}]")
_IN_THE_QUESTION = (
    "{%- if messages[0]['content'] is string and not messages[0]['content'].startswith(TEXT) %}"
    "{%- set messages = [{'role': messages[0]['role'], 'content': TEXT + messages[0]['content']}]"
    " + messages[1:] %}{%- endif %}"
)


def with_default_system(
    tokenizer: PreTrainedTokenizerBase, system: str | None
) -> PreTrainedTokenizerBase:
    """A copy. Where the template has no system role, the text opens the first question."""
    if not (system and tokenizer.chat_template):
        return tokenizer

    def extended(template: Any) -> Any:
        if isinstance(template, dict):
            return {name: extended(variant) for name, variant in template.items()}
        rule, text = _IN_THE_QUESTION, system + GAP
        if _writes(tokenizer, template, "system", _PROBE):
            rule, text = _AS_A_TURN, system
        elif not _writes(tokenizer, template, "user", _PROBE):  # It reads content as parts alone.
            rule, text = _AS_PARTS, system
            if not _writes(tokenizer, template, "system", [{"type": "text", "text": _PROBE}]):
                logger.warning("The chat template cannot carry --system. Send it yourself.")
                return template
        literal = json.dumps(text, ensure_ascii=False)
        start = _OPENING + rule.replace("TEXT", literal) + "{%- endif %}\n"
        return template if template.startswith(start) else start + template

    twin = copy.copy(tokenizer)
    twin.chat_template = extended(tokenizer.chat_template)
    return twin


def _writes(tokenizer: PreTrainedTokenizerBase, template: str, role: str, content: Any) -> bool:
    chat = [{"role": role, "content": content}]
    if role == "system":
        question = "?" if isinstance(content, str) else [{"type": "text", "text": "?"}]
        chat.append({"role": "user", "content": question})
    try:
        return _PROBE in tokenizer.apply_chat_template(chat, chat_template=template, tokenize=False)
    except TemplateError, TypeError:
        return False
