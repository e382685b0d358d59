"""A run folder's recovery pretraining, which it holds in one of two forms.

Usually both arms go on with each mix, and the mix is a method like any other. A folder may instead
hold a *lone subject* for each mix: a model with the role `rescue`, which went on from the bare
transplant. No comparator was trained beside it, so it has a gap to the base but no recovered share.
"""

from evals.results.columns import check_same_prompts
from evals.run_folder.reader import RunFolder
from evals.run_folder.schema import ModelEntry
from evals.stats.reference import Rescue

MIXES = ("without_math", "with_math")
# These stages probe the lone subjects. They go by name, since a folder's unused stages do too.
LONE_PROBES = tuple(f"probe.rescue.{mix}" for mix in MIXES)
_LONE_ROLE = "rescue"


def lone_subjects(run: RunFolder) -> dict[str, ModelEntry]:
    """Return the lone subject of each mix, if the folder has any."""
    return {model.method or "": model for model in run.models(_LONE_ROLE)}


def lone_subject_title(role: str, mix: str | None) -> str | None:
    """Return what a table calls a lone subject, or None for a model of any other role."""
    if role != _LONE_ROLE or mix is None:
        return None
    return f"Recovery pretraining {mix.replace('_', ' ')}"


def rescued_subjects(run: RunFolder) -> list[ModelEntry]:
    """Return the subject after each of MIXES, in either form, or none without such pretraining."""
    if lone_subjects(run):
        return [run.model(_LONE_ROLE, method=mix) for mix in MIXES]
    if all(mix in run.methods and run.study.method(mix).is_pretraining for mix in MIXES):
        return [run.model("after", method=mix, arm="subject") for mix in MIXES]
    return []


def read_rescue(run: RunFolder) -> Rescue | None:
    """Measure the rescue fraction, if the study has both recovery pretraining and a base model."""
    subjects = rescued_subjects(run)
    if not subjects or not run.models("base"):
        return None
    base = run.results(run.model("base"))
    # A measured reference is paired with the shares item by item.
    check_same_prompts(run.results(run.model("before", arm="subject")), base)
    return Rescue(base, *map(run.results, subjects))
