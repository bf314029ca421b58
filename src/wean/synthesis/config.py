"""The hyperparameters that generators read. `TeachConfig` extends them with all the others."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SynthesisConfig:
    min_items: int = 32
    """A table generator with fewer items than this gets less than its share of the samples."""
    test_samples_per_fact: int = 3
    max_validation_samples: int = 40
    questions_per_passage: int = 14
    """Model-written training questions. The user's own replace up to half of them."""
    test_questions_per_passage: int = 2
    question_rounds: int = 3
    question_temperature: float = 0.9
    max_question_tokens: int = 32
    answers_measured: int = 48
    """These decide whether the author of written samples is trusted."""
    general_prompt_count: int = 160
    """Under instructions, built-in prompts bring the user's questions up to this count."""
    imitation_prompt_count: int = 320
    """The same count, where the prompted model's replies are all that there is to learn."""
