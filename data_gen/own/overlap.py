"""The user's training problems, held against the recipe's screen as corpus text is."""

from itertools import compress

from data_gen.corpus.overlap import OVERLAP_WORDS, Overlap
from data_gen.corpus.settings import Screen
from data_gen.corpus.sources import screen_texts
from data_gen.own.reading import read_problems, refuse_rows


def screen_problems(path: str, screen: Screen, *, patient: bool = True) -> None:
    """Refused and not dropped: some copied problems suggest more that were reworded."""
    overlap = Overlap(screen_texts(screen, patient=patient))
    fault = (
        f"the question shares {OVERLAP_WORDS} words in a row with "
        f"{screen.path or screen.dataset}, and would be trained on. Remove it."
    )
    trained = [problem for problem in read_problems(path) if problem.split == "training"]
    found = overlap.found_in_each([problem.question for problem in trained])
    copies = [problem.place for problem in compress(trained, found)]
    refuse_rows(path, [f"{place}: {fault}" for place in sorted(copies, key=lambda p: (len(p), p))])
