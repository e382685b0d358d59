"""The two ways in which a method mixes text with problems."""

from dataclasses import replace

from pydantic import Field

from data_gen.base.settings import Count
from recovery.cures.parts import Parts, TextUse
from recovery.cures.step import Method, Rates
from recovery.training.settings import TrainedLayers


class MethodWithReplay(Method):
    """It trains on problems, and may replay some text so that the model does not forget."""

    replay_share: float = Field(0.0, ge=0, lt=1)
    """This share of the tokens goes to text from `corpus.sources`, against forgetting."""

    @property
    def parts(self) -> Parts:
        text = TextUse(replay_share=self.replay_share) if self.replay_share else None
        return replace(super().parts, text=text)


class TextMethod(TrainedLayers, Method):
    """It trains on text, and may add some problems. H51 claims nothing of it."""

    judged = False

    learning_rates: Rates = (1e-4,)
    """The peak learning rate. If there are several, validation data chooses one."""

    step_tokens: Count = Field(1024, ge=16)
    """The tokens of text in one update."""

    problems_per_step: Count = Field(0, ge=0)
    """The problems in one update, beside its text."""

    @property
    def parts(self) -> Parts:
        return replace(super().parts, text=TextUse(self.step_tokens), spreads=True)
