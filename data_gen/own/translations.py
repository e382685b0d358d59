"""Noticing a file of translations whose rows are not tied together, and so leak across splits."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import permutations

from data_gen.own.reading import OwnProblem, read_problems

# With fewer different answers, two unrelated sets may share them all by chance.
_FEWEST_ANSWERS = 10
_NEARLY_ALL = 0.95
_MOST_LANGUAGES = 12


def translation_warnings(path: str) -> list[str]:
    problems = read_problems(path)
    rows = Counter(problem.identity for problem in problems)
    alone = [one for one in _translated(problems) if rows[one.identity] == 1 and one.group is None]
    if not alone:
        return []
    return [
        f"The problem file looks like translations of one set, since its answers repeat. But for "
        f"{len(alone):,} rows, such as {alone[0].place}, no translation has the same numbers in "
        "its question. They may be trained on in one language and probed in another. Add a column "
        "`identity` that names each row's problem."
    ]


def _translated(problems: Sequence[OwnProblem]) -> Sequence[OwnProblem]:
    """Those that seem to have a translation, going by the answers alone."""
    counts = Counter(problem.answer.values for problem in problems)
    if len(counts) < _FEWEST_ANSWERS:
        return []
    for languages in range(2, _MOST_LANGUAGES + 1):
        repeated = {answer for answer, count in counts.items() if count % languages == 0}
        if len(repeated) >= _NEARLY_ALL * len(counts):
            return [problem for problem in problems if problem.answer.values in repeated]
    formats = defaultdict(list)
    for problem in problems:
        formats[problem.format].append(problem)
    answers = {name: Counter(one.answer.values for one in rows) for name, rows in formats.items()}
    for name, other in permutations(formats, 2):
        own, shared = answers[name], answers[name] & answers[other]
        if len(own) >= _FEWEST_ANSWERS and shared.total() >= _NEARLY_ALL * own.total():
            return [problem for problem in formats[name] if problem.answer.values in shared]
    return []
