"""Ctrl-C and SIGTERM, as requests to stop at the next point from which training can go on."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Signals:
    """Within `caught`, once `deferring` is set, a signal only sets `received`."""

    def __init__(self) -> None:
        self.deferring = False  # until there is something to save, a signal interrupts at once
        self.received = False

    @contextmanager
    def caught(self) -> Iterator[None]:
        """A signal that the program ignores stays ignored."""
        may_catch = threading.current_thread() is threading.main_thread()
        usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if may_catch}
        usual = {
            number: handler for number, handler in usual.items() if handler not in (None, signal.SIG_IGN)
        }
        try:
            for number in usual:
                signal.signal(number, self._receive)
            yield
        finally:
            for number, handler in usual.items():
                signal.signal(number, handler)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        # A second Ctrl-C is a person who will not wait. SIGTERM often comes twice, passed on by a launcher.
        if not self.deferring or (self.received and number == signal.SIGINT):
            raise KeyboardInterrupt
        self.received = True
