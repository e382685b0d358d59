"""The stages that `--only` asks for."""

from fnmatch import fnmatchcase
from itertools import takewhile

from data_gen.errors import InputError
from recovery.study.graph import Study
from recovery.study.outputs import Outputs


def select_stages(study: Study, outputs: Outputs, patterns: list[str]) -> list[str]:
    """With any preparation that they need. Training that was not asked for is never added."""
    chosen = {name for pattern in patterns for name in _matches(study, pattern)}
    for name in reversed(study.stages):
        if name not in chosen or outputs.is_finished(name):
            continue
        for need in study.stages[name].needs:
            if need in chosen or outputs.is_finished(need):
                continue
            if study.stages[need].kind != "prepare":
                raise InputError(f"--only: {name} needs {need}. Run that first.")
            chosen.add(need)
    return [name for name in study.stages if name in chosen]


def _matches(study: Study, pattern: str) -> list[str]:
    if pattern == "prepare":
        return list(takewhile(lambda name: study.stages[name].kind == "prepare", study.stages))
    names = [n for n in study.stages if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")]
    if not names:
        groups = ", ".join(dict.fromkeys(name.split(".")[0] for name in study.stages))
        raise InputError(f"--only {pattern} matches no stage. Their names begin with: {groups}.")
    return names
