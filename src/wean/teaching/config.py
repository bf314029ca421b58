"""Every hyperparameter of `teach`. Durations are in samples, so they hold for any batch size."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from wean.settings import DEFAULT_MATCH_WEIGHT
from wean.synthesis.config import SynthesisConfig
from wean.synthesis.example_generators import (
    LookupExampleGenerator,
    LookupSubstitutionGenerator,
    RuleExampleGenerator,
    RuleSubstitutionGenerator,
    TeacherAnswerGenerator,
)
from wean.synthesis.faq_generator import FaqGenerator
from wean.synthesis.generator import SampleGenerator
from wean.synthesis.lookup_generators import (
    LookupGenerator,
    LowerCaseGenerator,
    NameGenerator,
    SummaryGenerator,
)
from wean.synthesis.text_generators import (
    InstructionGenerator,
    PassageGenerator,
    TextExampleGenerator,
)

MIXTURE: Mapping[type[SampleGenerator[Any]], float] = {
    LookupGenerator: 1.0,
    LowerCaseGenerator: 0.4,
    NameGenerator: 0.2,
    SummaryGenerator: 0.15,
    LookupSubstitutionGenerator: 1.0,
    LookupExampleGenerator: 0.2,
    RuleExampleGenerator: 2.0,
    RuleSubstitutionGenerator: 1.0,
    TeacherAnswerGenerator: 1.0,
    FaqGenerator: 2.0,
    # These write their items in this order, and --minutes may cut that short.
    TextExampleGenerator: 0.4,
    InstructionGenerator: 0.4,
    PassageGenerator: 0.4,
}
"""The generators, and the weight of each item. A `TableGenerator` divides its weight among its
items, so that 1 gives it as many samples as the built-in look-ups have."""


@dataclass(frozen=True)
class TeachConfig(SynthesisConfig):
    mixture: Mapping[type[SampleGenerator[Any]], float] = field(default_factory=lambda: MIXTURE)

    # Optimisation.
    batch_size: int = 16
    lora_rank: int = 32
    optimizer: str = "muon"
    learning_rate: float = 2e-3
    low_learning_rate: float = 1e-3
    """For an update, and for instructions where there is nothing to memorise."""
    checkpoint_interval_samples: int = 320

    # Sampling.
    max_streak: int = 3
    """An item is drawn half as often after each correct answer in a row, up to this many."""
    updated_fraction: float = 0.5
    """In an update, the least fraction of the first samples that are on new or changed facts."""

    # The learning rate's schedule.
    warmup_samples: int = 80
    decay_fractions: Mapping[str, float] = field(
        default_factory=lambda: {"mastery": 0.15, "planned": 0.5, "plateau": 0.5, "limit": 0.5}
    )
    """The length of the decay as a fraction of the phase so far, by the reason for it."""
    min_decay_samples: int = 160
    preparation_fraction: float = 0.35
    """Of the time and of the steps, for writing samples and for the reading phase."""

    # Stopping.
    max_held_out_examples: int = 64
    target_accuracy: float = 0.97
    """On the validation samples of every suite."""
    pass_accuracy: float = 0.9
    """A test score below this is explained in the verdict."""
    rule_accuracy: float = 0.85
    """On recent training samples of a rule. Wrong items are drawn more often, so it is lower."""
    rule_window_samples: int = 48
    above_chance_fraction: float = 0.25
    """Of the way from always giving the most common answer to being always correct."""
    min_validation_interval_samples: int = 160
    training_samples_per_validation_sample: float = 3.2
    """This keeps validation to about an eighth of the time."""
    plateau_timeout_fraction: float = 0.2
    min_plateau_timeout_samples: int = 800
    plateau_timeout_samples_per_lookup: int = 4
    plateau_timeout_factor_at_chance: int = 4
    """A score may stay at chance for long, and then jump."""
    min_score_gain: float = 0.02
    min_relative_loss_gain: float = 0.05
    min_loss_gain: float = 0.01

    # The length of a run. For tables these are estimates, fitted to the runs in results/teach.
    base_samples: int = 640
    samples_per_lookup: int = 32
    samples_per_faq_answer: int = 64
    reading_samples: int = 800
    reading_samples_per_lookup: int = 8
    max_fixed_example_samples: int = 4800
    step_limit_factor: int = 20
    text_epochs: int = 5
    imitation_epochs: int = 3
    min_text_samples: int = 960
    rehearsal_fraction: float = 0.2
    """Of the samples that learning a fact took, those that an update needs to keep it."""

    # Teachers.
    min_hint_gain: float = 0.1
    """What hints must add to the reading teacher's score for its states to be matched."""
    trusted_teacher_accuracy: float = 0.8
    max_teacher_answers: int = 512
    match_weight: float = DEFAULT_MATCH_WEIGHT
    substitutions_tested: int = 64
    min_retained_accuracy: float = 0.9
    """Of its accuracy on the examples as given, what the teacher must keep with other keys."""
    prompted_state_weight: float = 1.0
    max_recorded_state_bytes: int = 2**30
    instruction_gap_closed: float = 0.8
    """Instructions cannot be asked about. They count as known once this much of the gap is."""

    # The reference model's predictions on unrelated text.
    reference_weight: float = 2.0
    reference_batch_size: int = 6
    reference_interval_samples: int = 48
    """Plain text shares no prefix with a chat and takes its own pass, so some steps have none."""
    reference_sequences_per_sample: float = 0.144
    """A few sequences that come up often are memorised, and then protect nothing else."""
    max_reference_sequences: int = 576
    reference_tokens: int = 40
    reference_chat_fraction: float = 1 / 3

    def count_steps(self, sample_count: float) -> int:
        return math.ceil(sample_count / self.batch_size)

    def to_train_settings(self) -> dict[str, Any]:
        """Return the settings with which `train` would have the same adapter and optimiser."""
        return {
            "placement": "inline",
            "curriculum": "none",
            "batch_size": self.batch_size,
            "lora_rank": self.lora_rank,
            "optimizer": self.optimizer,
            "lr": self.learning_rate,
            "save_every": self.count_steps(self.checkpoint_interval_samples),
        }
