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
# The speed is taken over so many marks, which lie at least so far apart.
_MARKS_KEPT, _SECONDS_BETWEEN_MARKS = 60, 0.5


def duration(seconds: float) -> str:
    """Write a span of time as hours, minutes and seconds, such as 1:02:03."""
    return str(timedelta(seconds=round(seconds)))


@dataclass
class Pace:
    """A stage's speed is taken over its recent work, so loading or a resume cannot distort it."""

    done: int = 0
    total: int = 0
    # A mark is a time, with the tokens that were done by then.
    recent: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=_MARKS_KEPT))

    def update(self, done: int, total: int) -> None:
        self.done, self.total = done, total
        now = time.monotonic()
        if self.recent:
            marked_at, done_by_then = self.recent[-1]
            if now - marked_at < _SECONDS_BETWEEN_MARKS or done <= done_by_then:
                return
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
    """It shows each running stage on standard error, which leaves standard output to results."""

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
        """Remove a stage's bar. If its `seconds` are given, also say that it is done."""
        bar = self.bars.pop(name)
        self.progress.remove_task(bar.task)
        if seconds is not None:
            tokens = bar.pace.done
            counted = f", {tokens:,} tokens" if tokens and with_tokens else ""
            self.say(f"done {name} in {duration(seconds)}{counted}")
