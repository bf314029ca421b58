"""Questions on a passage: how a model is asked to write them, and those that need no model."""

import random
from collections.abc import Sequence

import regex

from wean.data.example import Example
from wean.data.passages import Passage, Passages
from wean.data.terms import WORD, extract_terms
from wean.synthesis.prompts import build_conversation

# A small model follows examples better than instructions, so each style of question has both.
_TEXTS = (
    "The ferry to the island takes 40 minutes.",
    "Invoices are approved by the finance office.",
    "A replacement card costs 8 euros.",
    "The spare key is in the blue cupboard.",
    "Dogs must be kept on a lead in the garden.",
)
QUESTION_STYLES = {
    "Write a question that the text answers.": (
        "How long does the ferry to the island take?",
        "Who approves invoices?",
        "How much does a replacement card cost?",
        "Where is the spare key?",
        "What is the rule on dogs in the garden?",
    ),
    "In other words than the text's, write a question that it answers.": (
        "What is the journey time of the ferry?",
        "Which department signs off an invoice?",
        "What is the price of a new card?",
        "Where do you keep the extra key?",
        "Can dogs run free in the garden?",
    ),
    "Write what someone who needs this text would ask.": (
        "I'm going to the island. How long will I be on the ferry?",
        "I have an invoice here. Who should I send it to?",
        "I lost my card. What do I pay to replace it?",
        "I'm locked out. Where can I find the spare key?",
        "Can I bring my dog into the garden?",
    ),
    "Write a question of a few words that the text answers.": (
        "ferry time to the island?",
        "who approves invoices?",
        "replacement card price?",
        "spare key location?",
        "dogs in the garden?",
    ),
}
_MAX_CUE_ATTEMPTS = 12
_MAX_QUESTION_WORDS = 40


def build_question_request(passage: Passage, style: str, rng: random.Random) -> Example:
    # The order matters to a small model. All of one style have the same, and so share a prefix.
    shots = rng.sample(list(zip(_TEXTS, QUESTION_STYLES[style], strict=True)), len(_TEXTS))
    texts = [turn for text, question in shots for turn in (f"Text: {text}\n{style}", question)]
    title = f"({passage.title}) " if passage.title else ""
    return build_conversation(
        *texts, f"Text: {title}{passage.text}\n{style}", source="a request for questions"
    )


def extract_question(reply: str) -> str | None:
    """Without a label, quotes, or what a model adds after it."""
    found = regex.search(r"^\W*(?:(?i:question)\W+)?(\w.*?[?\uff1f])", reply, regex.MULTILINE)
    return found[1] if found and 1 < len(WORD.findall(found[1])) <= _MAX_QUESTION_WORDS else None


def build_cue_questions(
    passage: Passage, passages: Passages, templates: Sequence[str], rng: random.Random
) -> list[str]:
    """For each template, a question made of a few of the passage's words that single it out."""
    words = [word.strip(".,;:!?\"'()*") for word in passage.text.split()]
    if len(words) == 1:  # A script with no spaces.
        words, space = list(words[0]), ""
    else:
        space = " "
    content_indices = [n for n, word in enumerate(words) if extract_terms(word)] or [0]

    def draw_cue() -> str:
        # What a sentence is about tends to come first, and what it says of that last.
        first = min(rng.randrange(len(content_indices)), rng.randrange(len(content_indices)))
        last = content_indices[min(first + rng.randint(1, 3), max(len(content_indices) - 2, first))]
        return space.join(words[content_indices[first] : last + 1])

    def draw_distinct_cue() -> str:
        cues = [draw_cue() for _ in range(_MAX_CUE_ATTEMPTS)]
        return next((text for text in cues if passages.find_nearest(text) == [passage]), cues[0])

    return [template.format(draw_distinct_cue()) for template in templates]
