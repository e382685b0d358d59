"""Short stretches of text that reach every new token in few tokens."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count, islice, zip_longest

from data_gen.base.errors import InputError
from data_gen.passages import Passage
from recovery.cures.parts import TextSupply, TextUse
from recovery.tokens.counterparts import new_ids

_WORD = re.compile(r"\s*\S+")
# Of each source. A token that is rarer than this shows gets a sentence of its own.
_MOST_PASSAGES = 50_000
_CARRIER = "Word:{}, and so on."


@dataclass(frozen=True, kw_only=True)
class Snippets(TextUse):
    words: int

    def passages(self, supply: TextSupply) -> Iterator[Passage]:
        return snippets(supply, self.words)


def snippets(text: TextSupply, words: int) -> Iterator[Passage]:
    """Go in rounds, of which the nth has a snippet for each new token that has had fewer than n."""
    if not (new := new_ids(text.original, text.subject)):
        raise InputError("rows has nothing to fit: the original has every token of this model.")
    streams = text.reading.by_source(text.held_out).values()
    mixed = chain(*zip_longest(*(islice(one, _MOST_PASSAGES) for one in streams)))
    found = [_WORD.findall(passage.text) for passage in mixed if passage]
    waiting = ["".join(one[at : at + words]) for one in found for at in range(0, len(one), words)]
    fresh, seen = set(new), Counter[int]()
    for wanted in count(1):
        left = []
        for snippet in waiting:
            tokens = fresh.intersection(text.subject.encode(snippet))
            if any(seen[token] < wanted for token in tokens):
                seen.update(tokens)
                yield Passage(snippet)
            elif tokens:
                left.append(snippet)
        if wanted == 1:
            spellings = (text.subject.decode([token]) for token in new if not seen[token])
            yield from (Passage(_CARRIER.format(one)) for one in spellings)
        if not (waiting := left):
            return
