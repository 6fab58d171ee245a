"""Where a run's time goes, and progress bars for the phases that SB3's bar does not cover."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TimeElapsedColumn, track


class PhaseTimer:
    state_keys = ("seconds",)

    def __init__(self, show_bars: bool = False) -> None:
        self.seconds: dict[str, float] = {}
        self.show_bars = show_bars

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.add(phase, time.perf_counter() - start)

    def add(self, phase: str, seconds: float) -> None:
        self.seconds[phase] = self.seconds.get(phase, 0.0) + seconds

    def track(self, steps: range, label: str) -> Iterable[int]:
        return track(steps, label, transient=True) if self.show_bars else steps

    @contextmanager
    def busy(self, label: str) -> Iterator[None]:
        """A pulsing bar, for work whose length is not known."""
        if not self.show_bars:
            yield
            return
        with Progress(label, BarColumn(), TimeElapsedColumn(), transient=True) as bar:
            bar.add_task(label, total=None)
            yield
