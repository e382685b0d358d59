"""Finding the result files of several methods and seeds from one pattern for each arm."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from data_gen.base.errors import InputError
from data_gen.base.files import PathText, user_path

Paths = Sequence[PathText]
# Method, then seed, then the subject's and the comparator's file.
Runs = dict[str, dict[int | None, Paths]]

UNNAMED_METHOD = "after"
_ENDINGS = (".csv", ".tsv", ".jsonl", ".json", ".ndjson", ".parquet")
_WILDCARD = re.compile(r"(\{method\}|\{seed\}|\*)")


def two_files(paths: Paths, role: str) -> tuple[str, str]:
    if isinstance(paths, str | Path) or len(paths) != 2:
        raise InputError(f"{role} takes two files, the subject's and then the comparator's.")
    return str(paths[0]), str(paths[1])


def find_runs(after: Paths, before: Paths) -> Runs:
    """`{method}` stands for a name, `{seed}` for a whole number, and `*` for anything else."""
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
    runs: Runs = {}
    for method, seed in sorted(subject):
        runs.setdefault(method, {})[seed] = subject[method, seed], comparator[method, seed]
    return runs


def _key(match: re.Match[str]) -> tuple[str, int | None]:
    named = match.groupdict()
    return named.get("method", UNNAMED_METHOD), int(named["seed"]) if "seed" in named else None


def _is_pattern(text: str) -> bool:
    return bool(_WILDCARD.search(text)) and not Path(text).exists()


def _matches(pattern: str, taken: set[Path]) -> dict[tuple[str, int | None], str]:
    parts = _WILDCARD.split(str(user_path(pattern)))
    groups = {"{method}": "(?P<method>[^/]+?)", "{seed}": r"(?P<seed>\d+)", "*": "[^/]*?"}
    expression = ""
    for index, part in enumerate(parts):
        if index % 2 == 0:
            expression += re.escape(part)
        elif part != "*" and part in parts[:index]:
            expression += f"(?P={part.strip('{}')})"
        else:
            expression += groups[part]
    wide = "*".join(glob.escape(part) for part in parts[::2])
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
    # A run whose files differ only in letter case or ending would be left out without a word.
    root, ending = Path(parts[0] + "x").parent, Path(parts[-1] or "x").suffix or parts[-1]
    ending = ending if ending.lower() in _ENDINGS else ""
    rest = str(Path(wide.removesuffix(ending)).relative_to(glob.escape(str(root))))
    loose = re.sub("[a-zA-Z]", lambda letter: f"[{letter[0].lower()}{letter[0].upper()}]", rest)
    alike = expression.removesuffix(re.escape(ending)) + f"({'|'.join(_ENDINGS)})" * bool(ending)
    for path in sorted(map(str, root.glob(loose + ".*" * bool(ending)))):
        match = re.fullmatch(alike, path, re.IGNORECASE)
        if match and _key(match) not in found and Path(path).resolve() not in taken:
            raise InputError(
                f"{path} differs from {pattern} only in letter case or in its ending. Rename it, "
                "or move it away to leave that run out."
            )
    if not found:
        raise InputError(
            f"No file of results after post-training matches {pattern}. Check the pattern; "
            "{seed} stands for a whole number."
        )
    return found
