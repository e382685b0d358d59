"""The user's training problems, held against screens and test questions as corpus text is."""

from itertools import compress

from data_gen.corpus.overlap import Overlap
from data_gen.own.reading import read_problems, refuse_rows

_FAULT = (
    "the question overlaps a screened text or a question of an endpoint, and would be trained on. "
    "Remove it."
)


def screen_problems(path: str, screened: Overlap) -> None:
    """Refused and not dropped: some copied problems suggest more that were reworded."""
    trained = [problem for problem in read_problems(path) if problem.split == "training"]
    found = screened.found_in_each([problem.question for problem in trained])
    copies = [problem.place for problem in compress(trained, found)]
    refuse_rows(path, [f"{place}: {_FAULT}" for place in sorted(copies, key=lambda p: (len(p), p))])
