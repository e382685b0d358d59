"""The screen's hashing, against the plain comparison of words."""

import random
import re
import sys

from data_gen.corpus import overlap
from data_gen.corpus.overlap import Overlap


def runs(text):
    words = re.findall(r"[^\W_]+", text.casefold())
    return {tuple(words[start : start + 13]) for start in range(len(words) - 12)}


def test_a_word_has_the_characters_that_the_plain_pattern_gives_it():
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    plain = [one.start() for one in re.finditer(r"[^\W_]", everything)]
    assert overlap._in_words().nonzero()[0].tolist() == plain


def test_screening_in_lots_finds_what_comparing_words_does(monkeypatch):
    monkeypatch.setattr(overlap, "_LOT_CHARACTERS", 300)
    rng = random.Random(0)
    words = [["ab", "AB"], ["ba"], ["straße", "STRASSE"], ["żółć", "ŻÓŁĆ"], ["7"], ["𝒜"]]
    gaps = [" ", "_", ".\n", " \ud800", "\0"]

    def written(chosen):
        text = "".join(rng.choice(word) + rng.choice(gaps) for word in chosen)
        return text.rstrip() if rng.random() < 0.5 else text

    sources = [rng.choices(words, k=rng.randint(10, 20)) for _ in range(30)]
    screened = list(map(written, sources))
    known = set().union(*map(runs, screened))
    # Copies, copies that are cut in two between neighbours, and copies with a word changed.
    texts = ["", "..."]
    for source in sources * 5:
        cut = rng.randrange(len(source))
        changed = [*source[:cut], rng.choice(words), *source[cut + 1 :]]
        texts += map(written, (source, source[:cut], source[cut:], changed))
    expected = [not known.isdisjoint(runs(text)) for text in texts]
    screen = Overlap(screened)
    assert 100 < sum(expected) < 400
    assert screen.found_in_each(texts) == list(map(screen.found_in, texts)) == expected
    assert screen.found_in_each([]) == []
