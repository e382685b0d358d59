"""GRPO: the model samples a group of answers to a problem, and learns from their rewards."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

from data_gen.base.settings import Count
from data_gen.examples import Example
from recovery.cures.parts import Parts, RolloutUse
from recovery.cures.schedule import Rollouts
from recovery.cures.step import Method, Rates
from recovery.cures.text_steps import MethodWithReplay
from recovery.inference.rollouts import Rollout

if TYPE_CHECKING:
    from recovery.cures.training import Training


class Grpo(MethodWithReplay):
    """A plug-in can subclass it, and give it another `reward`."""

    not_swept = (*Method.not_swept, "signal_groups")

    # The best rate falls with a model's width, and is higher for LoRA, so by default it is swept.
    learning_rates: Rates = (3e-6, 3e-5, 3e-4)
    # Every rollout pays for its shots, but with none a base model seldom answers.
    shots: int = Field(1, ge=0, le=64)
    problems_per_step: Count = Field(16, ge=1)
    group_size: int = Field(8, ge=2)
    temperature: float = Field(1.0, gt=0)
    # A rollout has this much room beyond the right answer. Unused room is budget left unspent.
    spare_tokens: int = Field(0, ge=0)
    signal_groups: Count = Field(256, ge=0, le=100_000)
    least_mixed: float = Field(0.0, ge=0, le=1)
    kl_weight: float = Field(0.0, ge=0)

    def reward(self, example: Example, rollout: Rollout) -> float:
        """Return what a rollout earns: 1 for the exact answer, and otherwise 0."""
        return float(rollout.grade(example.answer).correct)

    @property
    def parts(self) -> Parts:
        usual = super().parts
        assert usual.problems
        return replace(
            usual,
            # A model is seldom right in a wording that is new to it, and what it learns there has
            # not carried over to the probe's.
            problems=replace(usual.problems, usual_wordings="both"),
            rollouts=RolloutUse(
                Rollouts(self.group_size, self.spare_tokens),
                self.temperature,
                self.reward,
                has_own_reward=type(self).reward is not Grpo.reward,
                signal_groups=self.signal_groups,
                least_mixed=self.least_mixed,
            ),
            # The KL term holds the model to a copy of itself as it was.
            has_teacher=self.kl_weight > 0,
            spreads=True,
        )

    def fit(self, training: "Training") -> dict[str, Any]:
        from recovery.steps.grpo.trainer import make_trainer, train_grpo

        assert self.parts.rollouts
        trainer = make_trainer(
            training, self.parts.rollouts, kl_weight=self.kl_weight, replay_share=self.replay_share
        )
        return train_grpo(trainer, training)

    @model_validator(mode="after")
    def _check_strata(self) -> Self:
        if self.least_mixed and not self.signal_groups:
            raise ValueError("least_mixed chooses strata by sampled groups; set signal_groups too")
        return self


STEP = Grpo
