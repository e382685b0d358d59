"""Why the hub did not give a model or a data set, in the user's terms."""

from collections.abc import Iterator

from data_gen.base.errors import InputError, Unreachable


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error, and those that it was raised from."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def http_status(error: BaseException) -> int | None:
    response = getattr(error, "response", error)
    status = getattr(response, "status_code", getattr(response, "status", None))
    return status if isinstance(status, int) and status >= 400 else None


def refusal(what: str, error: BaseException, way_round: str) -> InputError | None:
    """None unless the hub was off or said no. Never a quote, since that may hold a password."""
    trail = " ".join(f"{type(cause).__name__} {cause}" for cause in causes(error))
    log_in = "log in with `hf auth login`"
    if "OfflineModeIsEnabled" in trail:
        return Unreachable(
            f"{what} is not all in the cache, and offline mode is on. Unset HF_HUB_OFFLINE and "
            f"HF_DATASETS_OFFLINE, or {way_round}."
        )
    if "GatedRepoError" in trail or "is a gated dataset" in trail:
        return InputError(
            f"{what} is gated. Accept its terms on its hub page and {log_in}, or {way_round}."
        )
    if "RevisionNotFoundError" in trail:
        return InputError(f"{what} has no revision of that name. Give a branch, a tag or a commit.")
    is_refused = any(http_status(cause) in (401, 403, 404) for cause in causes(error))
    if is_refused or "HFValidationError" in trail or "doesn't exist on the Hub" in trail:
        return InputError(
            f"{what} is neither a folder nor on the hub. Check the spelling; for a private one, "
            f"{log_in}; or {way_round}."
        )
    return None
