"""Stopping for a signal, with the work so far saved."""

import os
import signal
import threading
import time
from typing import Any, NoReturn, Self

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from wean.runs.environment import is_main_process
from wean.training.distributed import all_reduce_sum

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]
# A launcher may pass on a signal that the terminal has sent already.
_ECHO_SECONDS = 1


class SaveOnSignal(TrainerCallback):
    """Within this context a signal raises: while steps are being taken, once one has been saved."""

    def __init__(self) -> None:
        self._stepping = False
        self._received = 0
        self._received_at = 0.0
        self._agreed = 0
        self._replaced: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._replaced[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self._replaced.items():
            signal.signal(number, handler)

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._stepping = True

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if self._agree(args):
            control.should_save = True
            _say(f"Saving step {state.global_step}.")

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._stepping = False
        self._agree(args)
        self.stop_if_asked()

    def stop_if_asked(self) -> None:
        if self._agreed:
            _stop(self._agreed)

    def _agree(self, args: TrainingArguments) -> bool:
        if all_reduce_sum(self._received):  # One process may hear before the others.
            self._agreed = self._received or signal.SIGTERM
        return bool(self._agreed)

    def _receive(self, number: int, frame: object) -> None:
        if not self._stepping:
            _stop(number)
        if not self._received:
            self._received, self._received_at = number, time.monotonic()
            _say("\nStopping once this step is saved. Ctrl-C again stops without saving.")
        elif number == signal.SIGINT and time.monotonic() > self._received_at + _ECHO_SECONDS:
            _stop(number)


def _stop(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _say(line: str) -> None:
    """The signal may have ended the reader too, such as `tee`. Then all output is discarded."""
    try:
        if is_main_process():
            os.write(2, f"{line}\n".encode())  # Safe in a signal handler, as print is not.
    except OSError:
        for output in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), output)
