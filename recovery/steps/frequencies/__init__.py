"""Making the head predict each changed token as often as the text has it, without gradients."""

from typing import TYPE_CHECKING, Any

from pydantic import Field

from data_gen.base.settings import Count
from recovery.cures.parts import Parts
from recovery.cures.step import Step
from recovery.steps.frequencies.counts import CountedText

if TYPE_CHECKING:
    from recovery.cures.training import Training

# The schedule groups the sample by this many tokens, which has no effect on the result.
_GROUP_TOKENS = 1024


class Frequencies(Step):
    """It shifts the subject's head to predict each changed token as often as the text has it."""

    arms, judged = ("subject",), False

    sample_tokens: Count = Field(4096, ge=16)
    """The model reads at most so many tokens, to show what it predicts."""

    counted_bytes: Count = Field(4_000_000, ge=1000)
    """Tokens are counted in this much of each source, which the model does not read."""

    @property
    def parts(self) -> Parts:
        text = CountedText(_GROUP_TOKENS, counted_bytes=self.counted_bytes)
        return Parts(text=text, most_tokens=self.sample_tokens)

    def fit(self, training: "Training") -> dict[str, Any]:
        from recovery.steps.frequencies.head import match_frequencies

        return match_frequencies(training)


STEP = Frequencies
