"""Finding the result files of several methods and seeds from one pattern for each arm."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from data_gen.base.errors import InputError
from data_gen.base.files import PathText, user_path

Paths = Sequence[PathText]
# The keys are the method and then the seed. Each run has the subject's and the comparator's file.
Runs = dict[str, dict[int | None, Paths]]

UNNAMED_METHOD = "after"
_ENDING = r"\.(?:csv|tsv|txt|jsonl|json|ndjson|parquet)(?:\.gz)?"
_WILDCARD = re.compile(r"(\{method\}|\{seed\}|\*)")


def two_files(paths: Paths, role: str) -> tuple[str, str]:
    if isinstance(paths, str | Path) or len(paths) != 2:
        raise InputError(f"{role} takes two files, the subject's and then the comparator's.")
    return str(paths[0]), str(paths[1])


def find_runs(after: Paths, before: Paths) -> Runs:
    """Find the runs. `{method}` stands for a name, `{seed}` for a number, and `*` for the rest."""
    patterns = two_files(after, "after")
    if not any(_is_pattern(pattern) for pattern in patterns):
        return {UNNAMED_METHOD: {None: patterns}}
    for name in ("{method}", "{seed}"):
        if (name in patterns[0]) != (name in patterns[1]):
            raise InputError(f"Only one of the two patterns has {name}. Write it in both.")
    # "{method}/subject.csv" also matches "before/subject.csv", which is no method.
    taken = {user_path(path).resolve() for path in before}
    subject, comparator = (_matches(pattern, taken) for pattern in patterns)
    for ours, theirs, pattern in (
        (subject, comparator, patterns[1]),
        (comparator, subject, patterns[0]),
    ):
        for key, path in ours.items():
            if key not in theirs:
                raise InputError(
                    f"{path} has no partner that matches {pattern}. Every method and seed needs "
                    "a file for both arms."
                )
    # A run whose files differ only in letter case or ending would be left out without a word.
    near = [_near_matches(pattern, taken) for pattern in patterns]
    if missed := [path for key, path in near[0].items() if key in near[1] and key not in subject]:
        raise InputError(
            f"{missed[0]} or its partner differs from the pattern only in letter case or in its "
            "ending. Rename them, or move them away to leave that run out."
        )
    runs: Runs = {}
    for method, seed in sorted(subject):
        runs.setdefault(method, {})[seed] = subject[method, seed], comparator[method, seed]
    return runs


def _key(match: re.Match[str]) -> tuple[str, int | None]:
    named = match.groupdict()
    return named.get("method", UNNAMED_METHOD), int(named["seed"]) if "seed" in named else None


def _is_pattern(text: str) -> bool:
    return bool(_WILDCARD.search(text)) and not Path(text).exists()


def _compiled(pattern: str) -> tuple[str, str]:
    """Return the pattern as a regular expression, and as a glob that finds at least as much."""
    parts = _WILDCARD.split(pattern)
    groups = {"{method}": "(?P<method>[^/]+?)", "{seed}": r"(?P<seed>\d+)", "*": "[^/]*?"}
    expression = ""
    for index, part in enumerate(parts):
        if index % 2 == 0:
            expression += re.escape(part)
        elif part != "*" and part in parts[:index]:
            expression += f"(?P={part.strip('{}')})"
        else:
            expression += groups[part]
    return expression, "*".join(glob.escape(part) for part in parts[::2])


def _near_matches(pattern: str, taken: set[Path]) -> dict[tuple[str, int | None], str]:
    """Find the files that fit the pattern in any letter case, and with any table's ending."""
    stem, has_ending = re.subn(f"(?i){_ENDING}$", "", str(user_path(pattern)))
    expression, wide = _compiled(stem)
    loose = re.sub("[a-zA-Z]", lambda letter: f"[{letter[0].lower()}{letter[0].upper()}]", wide)
    if has_ending:
        expression, loose = expression + _ENDING, loose + ".*"
    paths = sorted(glob.glob(loose))  # noqa: PTH207
    matches = (re.fullmatch(expression, path, re.IGNORECASE) for path in paths)
    return {_key(one): one[0] for one in matches if one and Path(one[0]).resolve() not in taken}


def _matches(pattern: str, taken: set[Path]) -> dict[tuple[str, int | None], str]:
    expression, wide = _compiled(str(user_path(pattern)))
    found: dict[tuple[str, int | None], str] = {}
    for path in sorted(glob.glob(wide)):  # noqa: PTH207 (Path.glob takes no absolute pattern)
        match = re.fullmatch(expression, path)
        if Path(path).resolve() in taken:
            continue
        if not match:
            raise InputError(
                f"{path} lies among the files of {pattern}, but does not fit it: {{seed}} stands "
                "for a whole number. Rename it, or move it away to leave that run out."
            )
        if (key := _key(match)) in found:
            raise InputError(
                f"{found[key]} and {path} are the same method and seed under {pattern}. "
                "Tell them apart with {method} or {seed}, or remove one."
            )
        found[key] = path
    if not found:
        raise InputError(
            f"No file of results after post-training matches {pattern}. Check the pattern; "
            "{seed} stands for a whole number."
        )
    return found
