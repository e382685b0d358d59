"""Making the head predict each changed token as often as the text has it. It takes no steps."""

from collections import Counter, defaultdict
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from pydantic import Field

from data_gen.base.settings import Count
from evals.arms import ARMS
from recovery.posttraining.method import Supply
from recovery.posttraining.text_methods import OnText
from recovery.tokens.counterparts import ids_by_bytes

if TYPE_CHECKING:
    from recovery.posttraining.training import Training

# A token that both tokenizers have is left alone while they use it about equally often.
_ALIKE = 1.5
_AT_ONCE = 256


class Frequencies(OnText):
    arms, takes_lora = ARMS[:1], False
    unused = (
        *("wordings", "table_epsilon"),
        *("learning_rates", "problems_per_step", "shots", "stem_share", "step_tokens"),
        *("warmup_share", "weight_decay"),
    )

    # What the model reads, to show what it predicts.
    sample_tokens: Count = Field(4096, ge=16)
    # Of each source. The model does not read them.
    counted_bytes: Count = Field(4_000_000, ge=1000)

    @property
    def text_settings(self) -> dict[str, Any]:
        return {"counted_bytes": self.counted_bytes}

    def budget(self, allowed: int) -> int:
        return min(allowed, self.sample_tokens)

    def checkpoints_kept(self, asked: int) -> int:
        return 0

    def notes(self, text: Supply) -> dict[str, Any]:
        """The changed tokens' shares of the text, in which the sources are mixed as in training."""
        new, old, counted = defaultdict[int, float](float), defaultdict[int, float](float), 0
        room = self.counted_bytes // text.reading.passage_bytes + 1
        for name, passages in text.reading.by_source(text.held_out).items():
            size, found = 0, (Counter[int](), Counter[int]())
            while size < self.counted_bytes and (
                some := [one.text for one in islice(passages, min(room, _AT_ONCE))]
            ):
                size += sum(len(one.encode()) for one in some)
                for counts, vocabulary in zip(found, (text.subject, text.original), strict=True):
                    counts.update(chain(*vocabulary.encode_batch(some)))
            for total, counts in zip((new, old), found, strict=True):
                for i, count in counts.items():
                    total[i] += count * text.reading.shares[name] / size
            counted += size
        known, half, shares = ids_by_bytes(text.original), 0.5 / counted, []
        for spelling, i in ids_by_bytes(text.subject).items():
            is_new = spelling not in known
            if is_new or not 1 / _ALIKE < (new[i] + half) / (old[known[spelling]] + half) < _ALIKE:
                shares.append((i, new[i] + half))
        tokens = sum(new.values())
        return {"counted_bytes": counted, "shares": [(i, n / tokens) for i, n in shares]}

    def fit(self, training: "Training") -> dict[str, Any]:
        from recovery.methods.frequencies.head import match_frequencies

        return match_frequencies(training)


METHOD = Frequencies
