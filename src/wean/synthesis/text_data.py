"""What the text generators share: passages, instructions, and the examples that name no key."""

import re
from collections.abc import Sequence

from wean.data.example import Example
from wean.data.facts import FactSet, get_fact_id
from wean.data.passages import Passage, Passages
from wean.data.sources import ADDRESSES_THE_MODEL
from wean.data.terms import extract_terms
from wean.runs.scores import MIN_ROWS
from wean.synthesis.config import SynthesisConfig
from wean.synthesis.prompts import get_question

_DIRECTIVE = re.compile(
    rf"{ADDRESSES_THE_MODEL.pattern}|\W*(please )?(you (are|must|should|will)|your (tone|style)"
    r"|always|never|do not|don't|be|use|keep|write|begin|start|end|format|avoid|refuse|include"
    r"|sign off|(if|when) (a |the )?(user|customer|asked|you do not know))\b(?! of\b)",
    re.IGNORECASE,
)
_QUESTION = re.compile(r"[^.!?:;\n]+\?")
_RARE_FRACTION = 0.2


def is_rarely_asked_about(passages: Passages, examples: Sequence[Example]) -> bool:
    """Return whether there are enough `examples` to tell that few are about `passages`."""

    def is_about_passages(example: Example) -> bool:
        message = get_question(example)  # A question may stand among greetings and other talk.
        return any(
            4 * len(extract_terms(text) & passage.terms) >= len(extract_terms(text))
            for text in {message, *_QUESTION.findall(message)}
            for passage in passages.find_nearest(text)[:1]
        )

    count = sum(map(is_about_passages, examples))
    return len(examples) >= MIN_ROWS and count < _RARE_FRACTION * len(examples)


def is_text_example(example: Example, passages: Passages) -> bool:
    """Return whether it names no key, or asks of one what a passage answers and no column does."""
    cells = [hint for hint in example.own_hints if hint.key]
    if not cells or example.is_answered or not example.knowledge:
        return not cells
    question = get_question(example)
    for start, end, _ in reversed(example.knowledge.index.find(question)):
        question = question[:start] + question[end:]
    names_column = any(extract_terms(hint.group or "") & extract_terms(question) for hint in cells)
    nearest = passages.find_nearest(question)
    return not names_column and any(passages.is_about(question, passage) for passage in nearest)


class TextData:
    def __init__(
        self,
        facts: FactSet,
        passages: Passages,
        training_examples: Sequence[Example],
        held_out_examples: Sequence[Example],
        config: SynthesisConfig,
        has_writer: bool,
    ) -> None:
        self.training_examples, self.held_out_examples = training_examples, held_out_examples
        self.passages = passages
        """Of the documents, instructions and FAQs, which the prompted model is shown."""
        self.instruction_hints = [fact.hint for fact in facts.get_facts("instructions")]
        self.examples = examples = [*training_examples, *held_out_examples]
        asks_about_instructions = not is_rarely_asked_about(self.passages, examples)

        def is_asked_about(passage: Passage) -> bool:
            kind = facts.get_source(get_fact_id(passage.hint)).kind
            if kind == "instructions":  # A model is to follow a directive, and not to recite it.
                return asks_about_instructions and not _DIRECTIVE.match(passage.text)
            return kind == "document"

        self.fact_passages = list(filter(is_asked_about, self.passages))
        """The passages on which questions are written."""
        has_questions = not all(example.is_answered for example in examples)
        self.needs_prompted_model = any([self.fact_passages, self.instruction_hints, has_questions])
        answered_count = sum(example.is_answered for example in training_examples)
        has_answers = has_writer or answered_count > _RARE_FRACTION * len(training_examples)
        has_facts = self.fact_passages or facts.get_facts("table", "faq")
        self.is_imitation = not (has_answers or has_facts)
        """Whether the prompted model's replies are all that there is to learn."""
        target = config.imitation_prompt_count if self.is_imitation else config.general_prompt_count
        missing_count = max(target - len(training_examples), 0)
        self.general_prompt_count = missing_count if self.instruction_hints else 0
        examples_per_passage = len(training_examples) / max(len(self.fact_passages), 1)
        count = config.questions_per_passage
        self.questions_per_passage = round(max(count - examples_per_passage, count / 2))
