"""Fine-tune a language model with hints in its prompt, then take the hints away."""

lazy from wean.api.ask import ask
lazy from wean.api.audit import audit
lazy from wean.api.evaluate import evaluate
lazy from wean.api.export import export
lazy from wean.api.preview import preview, stats
lazy from wean.api.teach import teach
lazy from wean.api.train import train
lazy from wean.api.wean_trainer import WeanTrainer
lazy from wean.comparison.compare import compare
lazy from wean.data.example import Example
lazy from wean.data.knowledge import Hint
lazy from wean.encoding.tokens import Tokens
lazy from wean.errors import WeanError
lazy from wean.runs.directory import Run

__version__ = "0.1.0"

__all__ = [
    "Example",
    "Hint",
    "Run",
    "Tokens",
    "WeanError",
    "WeanTrainer",
    "ask",
    "audit",
    "compare",
    "evaluate",
    "export",
    "preview",
    "stats",
    "teach",
    "train",
]
