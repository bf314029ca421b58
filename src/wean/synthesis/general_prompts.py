"""Prompts and texts that have nothing to do with any source, to keep a model general."""

import random
import re
from collections.abc import Sequence
from importlib.resources import files
from itertools import cycle, islice

_TOPICS = re.split(
    r",\s+",
    """volcanoes, the Roman Empire, chess, photosynthesis, inflation, jazz, sourdough bread,
    black holes, vaccines, the printing press, football, recursion, the Amazon river, sleep,
    electric cars, poetry, honey bees, democracy, prime numbers, gardening, the internet,
    impressionism, earthquakes, yoga, databases, ancient Egypt, whales, friendship, coffee,
    the moon, running, photography, glaciers, the French Revolution, magnets, opera,
    recycling, a job interview, dinosaurs, learning Spanish, bridges, the human heart,
    camping, supply and demand, thunderstorms, a birthday party, deserts""",
)
_TOPIC_QUESTIONS = (
    "What should a beginner know about {}?",
    "Write a short poem about {}.",
    "Explain {} to a child.",
    "Tell me about {}",
    "List three facts about {}.",
    "Why do people care about {}?",
    "Write the first lines of a story that involves {}.",
    "I have to give a talk on {}. How should I start?",
    "What is a common mistake about {}?",
)
_TASKS = (
    "Hello!",
    "What is 17 plus 26?",
    "What is the capital of Canada?",
    "Write a Python function that reverses a string.",
    "Translate into French: The weather is nice today.",
    "Who wrote Pride and Prejudice?",
    "Fix the grammar: She don't like apples.",
    "How do I boil an egg?",
    "Write a polite email that declines a meeting.",
    "What does ubiquitous mean?",
    "I feel nervous about tomorrow. Any advice?",
    "Is a tomato a fruit?",
    "Write a SQL query that counts the rows of a table.",
    "How many days are there in a leap year?",
    "Thanks, that helped.",
    "A train covers 120 km in two hours. How fast does it go?",
)
_OPENINGS = (
    "The history of {}",
    "When it comes to {},",
    "A new study of {}",
    '"I never understood {}," she',
    "Chapter 3: {}\n\n",
    "Last week I read about {} and",
    "# Notes on {}\n\n-",
    "In 1998, a report on {}",
    "# Example: {}\ndef",
)


def draw_general_prompts(count: int, seed: int) -> list[str]:
    rng = random.Random(f"{seed}/unrelated questions")
    tasks = rng.sample(_TASKS, min(count // 4, len(_TASKS)))
    return [*tasks, *_fill_topics(_TOPIC_QUESTIONS, count - len(tasks), rng)]


def draw_text_openings(count: int, seed: int) -> list[str]:
    """Return openings for a model to continue as plain text."""
    return _fill_topics(_OPENINGS, count, random.Random(f"{seed}/unrelated openings"))


def read_test_texts() -> list[str]:
    """These measure forgetting, so they are never trained on and share no topic with the rest."""
    text = files("wean.synthesis").joinpath("test_texts.txt").read_text(encoding="utf-8")
    return text.strip().split("\n\n")


def _fill_topics(templates: Sequence[str], count: int, rng: random.Random) -> list[str]:
    # The two lengths have no common factor, so no pair comes twice before all have come.
    pairs = zip(*(cycle(rng.sample(x, len(x))) for x in (templates, _TOPICS)), strict=False)
    return [template.format(topic) for template, topic in islice(pairs, count)]
