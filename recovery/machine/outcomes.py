"""How a check ends: it passes with a finding, is skipped with a reason, or fails with a remedy."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from data_gen.base.credentials import redacted
from data_gen.base.errors import Explained

GENERAL_REMEDY = (
    "Install the tested versions (pip install -c constraints.txt). If it still fails, report it "
    "with the file that `recovery doctor` writes."
)

Status = Literal["passed", "failed", "skipped"]
# A check that passes returns a sentence on what it found, with or without figures.
Finding = str | tuple[str, dict[str, float]]


@dataclass(frozen=True)
class Check:
    """The record of a check that was made, as doctor.json stores it."""

    name: str
    status: Status
    detail: str
    remedy: str = ""
    seconds: float = 0.0
    figures: dict[str, float] = field(default_factory=dict)


class Skipped(Exception):
    """The check does not apply here, for the reason given."""


class Failed(Exception):
    """The check found a fault. The remedy tells the user what to do about it."""

    def __init__(self, detail: str, remedy: str = GENERAL_REMEDY) -> None:
        super().__init__(detail)
        self.remedy = remedy


def attempt(name: str, work: Callable[[], Finding]) -> Check:
    """Do a check's work, and turn whatever it returns or raises into a record."""
    started = time.monotonic()
    status: Status = "failed"
    figures: dict[str, float] = {}
    remedy = ""
    try:
        found = work()
    except Skipped as reason:
        status, detail = "skipped", str(reason)
    except Failed as failure:
        detail, remedy = str(failure), failure.remedy
    except Explained as error:
        # Our messages give the cause in their first sentence, and then what to do.
        cause, _, advice = str(error).partition(". ")
        detail, remedy = cause.removesuffix(".") + ".", advice or GENERAL_REMEDY
    except Exception as error:  # Whatever a library raises here is the finding.
        detail, remedy = described(error), GENERAL_REMEDY
    else:
        status = "passed"
        detail, figures = (found, {}) if isinstance(found, str) else found
    seconds = round(time.monotonic() - started, 1)
    return Check(name, status, redacted(detail), redacted(remedy), seconds, figures)


def described(error: Exception) -> str:
    """Name a library's error, and cut its message to a length that a table can show."""
    return f"{type(error).__name__}: {error!s:.600}"
