"""A run folder's recovery pretraining, as the statistics take it."""

from evals.results.columns import check_same_prompts
from evals.run_folder.reader import RunFolder
from evals.run_folder.schema import ModelEntry
from evals.stats.reference import Rescue

MIXES = ("without_math", "with_math")


def rescued_subjects(run: RunFolder) -> list[ModelEntry]:
    """The subject after each of MIXES. It is empty without recovery pretraining."""
    # Up to release 0.2.0 only the subject was trained, and it had a role of its own.
    if run.models("rescue"):
        return [run.model("rescue", method=mix) for mix in MIXES]
    if all(mix in run.methods and run.study.method(mix).is_pretraining for mix in MIXES):
        return [run.model("after", method=mix, arm="subject") for mix in MIXES]
    return []


def read_rescue(run: RunFolder) -> Rescue | None:
    """None unless the study has both recovery pretraining and a base model."""
    subjects = rescued_subjects(run)
    if not subjects or not run.models("base"):
        return None
    base = run.results(run.model("base"))
    # A measured reference is paired with the shares item by item.
    check_same_prompts(run.results(run.model("before", arm="subject")), base)
    return Rescue(base, *map(run.results, subjects))
