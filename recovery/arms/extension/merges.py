"""Continued BPE (arXiv 2512.03989): merges learnt on text that the old tokenizer has split.

They rank after the old merges, so a new token is always a run of whole old ones.
"""

import json
from collections import Counter
from collections.abc import Iterator

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from recovery.arms.extension.words import Run

# From here on, no character is a space or half of a pair.
_FIRST_LETTER = 0x10000
_COPIES_AT_ONCE = 1000


def learn_merges(runs: Counter[Run], most: int) -> Iterator[tuple[Run, Run]]:
    """Yield the two sides of up to `most` merges, with the commonest first.

    The library's trainer starts from letters, so it is shown each old token as one letter.
    """
    trainee = Tokenizer(models.BPE())
    trainee.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    longer = {run: count for run, count in runs.items() if len(run) > 1}
    alphabet = len({token for run in longer for token in run})
    trainer = trainers.BpeTrainer(vocab_size=alphabet + most, min_frequency=2, show_progress=False)
    trainee.train_from_iterator(_as_text(longer), trainer)
    for left, right in json.loads(trainee.to_str())["model"]["merges"]:
        yield _as_run(left), _as_run(right)


def _as_text(runs: dict[Run, int]) -> Iterator[str]:
    """The trainer takes no counts, so each run is repeated, a little at a time."""
    for run, count in runs.items():
        word = "".join(chr(_FIRST_LETTER + token) for token in run) + " "
        for done in range(0, count, _COPIES_AT_ONCE):
            yield word * min(_COPIES_AT_ONCE, count - done)


def _as_run(letters: str) -> Run:
    return tuple(ord(letter) - _FIRST_LETTER for letter in letters)
