"""The stages that `--only` asks for."""

from fnmatch import fnmatchcase
from itertools import takewhile

from data_gen.base.errors import InputError
from recovery.stages.outputs import Outputs
from recovery.stages.stage import Output
from recovery.study.study import Study


def select_stages(study: Study, outputs: Outputs, patterns: list[str]) -> list[str]:
    """With any preparation that they need. Training that was not asked for is never added."""
    chosen = {name for pattern in patterns for name in _matches(study, pattern)}
    for name in reversed(study.stages):
        if name not in chosen or outputs.is_finished(name):
            continue
        for need in study.stages[name].needs:
            if need in chosen or outputs.is_finished(need):
                continue
            if study.stages[need].work != "prepare":
                raise InputError(f"--only: {name} needs {need}. Run that first.")
            chosen.add(need)
    return [name for name in study.stages if name in chosen]


def due_stages(study: Study, outputs: Outputs, patterns: list[str]) -> list[str]:
    """What is left to run: unfinished stages, and finished ones whose removed weights are needed.

    Naming a stage in full asks for its weights too.
    """
    wanted = select_stages(study, outputs, patterns) if patterns else list(study.stages)
    due = {name for name in wanted if not outputs.is_finished(name)}
    due |= {name for name in patterns if name in wanted and outputs.lacks_weights(Output(name))}
    for name in reversed(study.stages):
        # Until its inputs are finished, a stage may yet turn out to be finished itself.
        if outputs.folder(name) and (name in due or not outputs.is_finished(name)):
            lacking = missing_weights(study, outputs, name)
            due.update(need for need in lacking if name in due or need in wanted)
    return [name for name in study.stages if name in due]


def missing_weights(study: Study, outputs: Outputs, name: str) -> list[str]:
    """The finished stages that must run again before this one can."""
    inputs = outputs.with_all_beneath(study.stages[name].inputs.values())
    return [one.stage for one in inputs if isinstance(one, Output) and outputs.lacks_weights(one)]


def preparation(study: Study) -> list[str]:
    """The stages that need no training."""
    return list(takewhile(lambda name: study.stages[name].work == "prepare", study.stages))


def _matches(study: Study, pattern: str) -> list[str]:
    if pattern == "prepare":
        return preparation(study)
    names = [n for n in study.stages if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")]
    if not names:
        groups = ", ".join(dict.fromkeys(name.split(".")[0] for name in study.stages))
        raise InputError(f"--only {pattern} matches no stage. Their names begin with: {groups}.")
    return names
