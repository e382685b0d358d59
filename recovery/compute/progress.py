"""Progress in tokens, with speed and time left: bars on a terminal, lines in a log."""

import time
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from recovery.compute import ranks
from recovery.compute.standard_error import forgiving_stderr

_SECONDS_BETWEEN_LINES = 30


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@dataclass
class Pace:
    """Measured over recent updates, so neither loading nor a resume distorts it."""

    done: int = 0
    total: int = 0
    recent: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=60))

    def update(self, done: int, total: int) -> None:
        self.done, self.total, now = done, total, time.monotonic()
        if not self.recent or (now - self.recent[-1][0] >= 0.5 and done > self.recent[-1][1]):
            self.recent.append((now, done))

    def __str__(self) -> str:
        text = f"{self.done:,}/{self.total:,} tokens"
        if len(self.recent) < 2:
            return text
        (start, before), (end, after) = self.recent[0], self.recent[-1]
        speed = (after - before) / (end - start)
        return f"{text}, {speed:,.0f} tokens/s, {duration((self.total - self.done) / speed)} left"


@dataclass
class _Bar:
    task: TaskID
    pace: Pace = field(default_factory=Pace)
    printed_at: float = field(default_factory=time.monotonic)


class Display:
    """It writes to standard error, which leaves standard output to results."""

    def __init__(self) -> None:
        self.console = Console(
            stderr=True, markup=False, highlight=False, emoji=False, quiet=not ranks.is_main()
        )
        self.progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[pace]}", markup=False),
            console=self.console,
            transient=True,
            refresh_per_second=2,
            disable=not self.console.is_terminal,
        )
        self.bars: dict[str, _Bar] = {}
        self._open = ExitStack()

    def __enter__(self) -> Self:
        self._open.enter_context(forgiving_stderr())
        if self.console.is_terminal:
            self.progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.console.is_terminal:
            self.progress.stop()
        self._open.close()

    def say(self, text: str) -> None:
        self.console.print(text, soft_wrap=True)

    def start(self, name: str) -> None:
        self.bars[name] = _Bar(self.progress.add_task(name, total=None, pace=""))

    def update(self, name: str, done: int, total: int) -> Pace:
        bar = self.bars[name]
        bar.pace.update(done, total)
        self.progress.update(bar.task, completed=done, total=total, pace=bar.pace)
        is_due = time.monotonic() - bar.printed_at >= _SECONDS_BETWEEN_LINES
        if is_due and not self.console.is_terminal:
            self.say(f"  {name}: {bar.pace}")
            bar.printed_at = time.monotonic()
        return bar.pace

    def end(self, name: str, seconds: float | None = None, with_tokens: bool = True) -> None:
        """With `seconds`, the stage is reported as done."""
        bar = self.bars.pop(name)
        self.progress.remove_task(bar.task)
        if seconds is not None:
            tokens = bar.pace.done
            pace = f", {tokens:,} tokens" if tokens and with_tokens else ""
            self.say(f"done {name} in {duration(seconds)}{pace}")
