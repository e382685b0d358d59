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
# So many passages of each source are searched. A token that none has gets a sentence of its own.
_MOST_PASSAGES = 50_000
_CARRIER = "Word:{}, and so on."


@dataclass(frozen=True, kw_only=True)
class Snippets(TextUse):
    """It reads no whole passages, but stretches of so many `words` that have new tokens."""

    words: int

    def passages(self, supply: TextSupply) -> Iterator[Passage]:
        """Go in rounds. The nth has a snippet for each new token that has had fewer than n."""
        if not (new := new_ids(supply.original, supply.subject)):
            raise InputError("rows has nothing to fit: the original has every token of this model.")
        waiting, new_set, times_seen = self._all_snippets(supply), set(new), Counter[int]()
        for wanted in count(1):
            left = []
            for snippet in waiting:
                tokens = new_set.intersection(supply.subject.encode(snippet))
                if any(times_seen[token] < wanted for token in tokens):
                    times_seen.update(tokens)
                    yield Passage(snippet)
                elif tokens:
                    left.append(snippet)
            if wanted == 1:
                for token in new:
                    if not times_seen[token]:
                        yield Passage(_CARRIER.format(supply.subject.decode([token])))
            if not left:
                return
            waiting = left

    def _all_snippets(self, supply: TextSupply) -> list[str]:
        """Cut up the passages, taking one from each source in turn."""
        sources = supply.reading.by_source(supply.held_out).values()
        turns = zip_longest(*(islice(passages, _MOST_PASSAGES) for passages in sources))
        snippets = []
        for passage in filter(None, chain.from_iterable(turns)):
            words = _WORD.findall(passage.text)
            starts = range(0, len(words), self.words)
            snippets += ["".join(words[start : start + self.words]) for start in starts]
        return snippets
