"""Asking the hub about a model or a data set, and saying in the user's terms why that failed."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from data_gen.base.errors import InputError, Unreachable
from data_gen.base.retries import (
    Backoff,
    causes,
    http_status,
    is_transient,
    reason_for,
    unreachable,
)

COMMIT = re.compile(r"[0-9a-f]{40}")
# `plan` asks for a commit hundreds of times. On a machine that is offline, the first failure
# stands for all that follow within this time, or each would wait for its timeouts and its retry.
OUTAGE_SECONDS = 30
DATA_SET_WAY_ROUND = "set `path` to a local copy"

# The hub lists all files with a commit, and a data set may have thousands.
_TIMEOUT_SECONDS = {"model": 10, "dataset": 30}
_Answer = TypeVar("_Answer")


class _Outage(NamedTuple):
    until: float
    reason: str


_outages_by_endpoint: dict[str, _Outage] = {}


@dataclass(frozen=True)
class Repository:
    kind: Literal["model", "dataset"]
    name: str

    def __str__(self) -> str:
        return f"the {self._noun} {self.name}"

    @property
    def _noun(self) -> str:
        return "model" if self.kind == "model" else "data set"

    @property
    def _way_round(self) -> str:
        return "give a local folder" if self.kind == "model" else DATA_SET_WAY_ROUND

    def commit(self, revision: str | None) -> str:
        """Ask the hub which commit a branch, tag or commit stands for. None is the main branch."""
        from huggingface_hub import HfApi

        api = HfApi()
        outage = _outages_by_endpoint.get(api.endpoint)
        if outage and time.monotonic() < outage.until:
            raise unreachable(str(self), outage.reason, self._way_round)

        def look_up() -> str:
            timeout = _TIMEOUT_SECONDS[self.kind]
            found = api.repo_info(
                self.name, repo_type=self.kind, revision=revision, timeout=timeout
            )
            return str(found.sha)

        try:
            return self.ask(look_up, patient=False)
        except Unreachable as error:
            # A hub that answers with an error for one repository may still serve the others.
            has_answered = any(map(http_status, causes(error)))
            if (cause := error.__context__) and is_transient(cause) and not has_answered:
                until = time.monotonic() + OUTAGE_SECONDS
                _outages_by_endpoint[api.endpoint] = _Outage(until, reason_for(cause))
            raise

    def ask(self, question: Callable[[], _Answer], *, patient: bool) -> _Answer:
        """Return what `question` gets from the hub, trying again after failures that may pass."""
        backoff = Backoff(str(self), self._way_round, patient=patient)
        while True:
            try:
                return question()
            except (InputError, MemoryError):
                raise
            except Exception as error:  # The client's errors share no base class.
                if not is_transient(error):
                    failure = unreachable(str(self), reason_for(error), self._way_round)
                    raise self.refusal(error) or failure from None
                backoff.wait(error)

    def refusal(self, error: BaseException) -> InputError | None:
        """Explain an error if the hub said no, or if offline mode is on."""
        # `datasets` wraps some of the client's errors in classes of its own, keeping only words.
        trail = " ".join(f"{type(cause).__name__} {cause}" for cause in causes(error))
        what, log_in = f"The {self._noun} {self.name}", "log in with `hf auth login`"
        if "OfflineModeIsEnabled" in trail:
            return Unreachable(
                f"{what} is not all in the cache, and offline mode is on. Unset HF_HUB_OFFLINE "
                f"and HF_DATASETS_OFFLINE, or {self._way_round}."
            )
        if "GatedRepoError" in trail or "is a gated dataset" in trail:
            return InputError(
                f"{what} is gated. Accept its terms on its hub page and {log_in}, or "
                f"{self._way_round}."
            )
        if "RevisionNotFoundError" in trail:
            return InputError(
                f"{what} has no revision of that name. Give a branch, a tag or a commit."
            )
        is_refused = any(http_status(cause) in (401, 403, 404) for cause in causes(error))
        if is_refused or "HFValidationError" in trail or "doesn't exist on the Hub" in trail:
            return InputError(
                f"{what} is neither a folder nor on the hub. Check the spelling; for a private "
                f"one, {log_in}; or {self._way_round}."
            )
        return None
