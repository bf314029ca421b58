"""Has a model answer questions with the sources in its prompt, and verifies what it says."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Literal

from wean.data.completion import Completion, GenerationRequest, TextGenerator
from wean.data.example import Example
from wean.data.facts import get_fact_id
from wean.data.passages import Passage
from wean.runs.scores import MIN_ROWS, SOUND_TEACHER
from wean.synthesis.prompts import get_question
from wean.synthesis.sample import Sample
from wean.synthesis.text_data import TextData

_BREVITY_SUFFIX = "\n\nAnswer in one or two sentences."


@dataclass
class AnswerWriter:
    texts: TextData
    generate_texts: TextGenerator
    """The prompted base model, or --writer. It returns empty texts once the time is up."""
    author: Literal["teacher", "writer"]
    max_new_tokens: int
    attach_context: Callable[[Example, Passage | None], Example]
    """Gives an example the hints of all passages that fit, around a passage or its question."""
    attach_instructions: Callable[[Example], Example]
    can_encode: Callable[[Sample], bool]
    seen_prompts: set[str] = field(default_factory=set)
    accuracy: float | None = None
    """The fraction of the author's first answers that stated their passage."""
    is_trusted: bool = True
    """Whether an answer may be in the author's own words."""
    unanswered_count: int = 0
    """The user's and built-in questions that got no usable answer."""
    uncovered_count: int = 0
    """The passages on which no usable question was written."""

    def write_answers(self, examples: Sequence[Example]) -> dict[Example, Completion]:
        # No more than the first sentences of an untrusted author are used.
        max_new_tokens = self.max_new_tokens // (1 if self.is_trusted else 2)
        is_brief = self.author == "writer" and not self.texts.instruction_hints
        prompts = list(map(_ask_for_brevity, examples)) if is_brief else examples
        completions = self.generate_texts(GenerationRequest(prompts, max_new_tokens))
        return dict(zip(examples, completions, strict=True))

    def measure_accuracy(
        self, pairs: Sequence[tuple[Example, Passage]]
    ) -> dict[Example, Completion]:
        """Set `accuracy` and `is_trusted` from the answers to `pairs`, and return those answers."""
        completions = self.write_answers([example for example, _ in pairs])
        is_correct = [p.is_stated_in(completions[e].text, get_question(e)) for e, p in pairs]
        if len(is_correct) >= MIN_ROWS and any(c.text for c in completions.values()):
            self.accuracy = fmean(is_correct)
        self.is_trusted = (self.accuracy or 0) >= SOUND_TEACHER
        return completions

    def verify_answer(
        self, example: Example, answer: Completion, passage: Passage
    ) -> Sample | None:
        """Return the part of `answer` that `passage` supports, or else the passage itself."""
        question, passages = get_question(example), self.texts.passages
        if self.is_trusted:
            # Instructions may ask for a style whose words are not in the sources.
            has_style = bool(self.texts.instruction_hints)
            text = passages.drop_inventions(answer.text, question, allows_any_words=has_style)
            if passage.is_stated_in(text, question):
                is_shortened = text != answer.text
                verified = Completion(text, answer.finished or is_shortened)
                return self.build_sample(example, verified, passage, is_shortened=is_shortened)
        if text := passage.get_supported_prefix(answer.text, question):
            is_shortened = text != answer.text or not answer.finished
            return self.build_sample(example, Completion(text), passage, is_shortened=is_shortened)
        is_about = passages.is_about(question, passage)
        return self.quote_passage(example, passage) if is_about else None

    def build_sample(
        self,
        example: Example,
        answer: Completion,
        passage: Passage | None = None,
        *,
        is_shortened: bool = False,
    ) -> Sample:
        hints = [passage.hint] if passage else self.texts.instruction_hints
        return Sample(
            example.answered(answer.text),
            tuple(map(get_fact_id, hints)),
            "prompted_model" if self.author == "teacher" else "labels",
            self.author,
            passage,
            answer.finished,
            is_shortened,
        )

    def quote_passage(self, example: Example, passage: Passage) -> Sample:
        """Answer with the text of `passage`, or with the whole answer if it is an FAQ's."""
        example = self.attach_context(example.answered(passage.hint.value or passage.text), passage)
        return Sample(example, (get_fact_id(passage.hint),), author="passage", passage=passage)


def _ask_for_brevity(example: Example) -> Example:
    *earlier, question, answer = example.messages
    question = {**question, "content": question["content"] + _BREVITY_SUFFIX}
    return replace(example, messages=(*earlier, question, answer))
