"""How often the text has each token whose use the swap has changed."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from recovery.cures.parts import TextSupply, TextUse
from recovery.tokens.counterparts import ids_by_bytes

# A token that both tokenizers have is left alone while their uses of it differ by less than this.
_ALIKE = 1.5
_PASSAGES_AT_ONCE = 256


@dataclass(frozen=True, kw_only=True)
class CountedText(TextUse):
    # So much of each source is counted. The model does not read it.
    counted_bytes: int

    def notes(self, supply: TextSupply) -> dict[str, Any]:
        """Return each changed token's share of the text, with the sources mixed as in training."""
        new, old, counted_bytes = self._tokens_a_byte(supply)
        # Half an occurrence keeps a token that the text lacks from a probability of zero.
        half = 0.5 / counted_bytes
        known, tokens, shares = ids_by_bytes(supply.original), sum(new.values()), []
        for spelling, token in ids_by_bytes(supply.subject).items():
            rate = new[token] + half
            if spelling in known and 1 / _ALIKE < rate / (old[known[spelling]] + half) < _ALIKE:
                continue
            shares.append((token, rate / tokens))
        return {"counted_bytes": counted_bytes, "shares": shares}

    def _tokens_a_byte(self, supply: TextSupply) -> tuple[dict[int, float], dict[int, float], int]:
        """Return each token's rate under the new and the old tokenizer, and the bytes counted."""
        new, old, counted_bytes = defaultdict[int, float](float), defaultdict[int, float](float), 0
        at_once = min(self.counted_bytes // supply.reading.passage_bytes + 1, _PASSAGES_AT_ONCE)
        for name, passages in supply.reading.by_source(supply.held_out).items():
            size, new_counts, old_counts = 0, Counter[int](), Counter[int]()
            while size < self.counted_bytes:
                if not (texts := [one.text for one in islice(passages, at_once)]):
                    break
                size += sum(len(text.encode()) for text in texts)
                new_counts.update(chain(*supply.subject.encode_batch(texts)))
                old_counts.update(chain(*supply.original.encode_batch(texts)))
            for rates, counts in ((new, new_counts), (old, old_counts)):
                for token, count in counts.items():
                    rates[token] += count * supply.reading.shares[name] / size
            counted_bytes += size
        return new, old, counted_bytes
