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
    """It samples answers, and learns from their rewards. A plug-in can override `reward`."""

    not_swept = (*Method.not_swept, "signal_groups")

    learning_rates: Rates = (3e-6, 3e-5, 3e-4)
    """The rates to try. The best one falls with a model's width, and is higher for LoRA."""

    shots: int = Field(1, ge=0, le=64)
    """Worked problems before each question. Every rollout pays for them, but with none a base model
    seldom answers."""

    problems_per_step: Count = Field(16, ge=1)
    """The problems in one update, over all processes."""

    group_size: int = Field(8, ge=2)
    """The rollouts that are sampled for each problem."""

    temperature: float = Field(1.0, gt=0)
    """The temperature at which rollouts are sampled."""

    spare_tokens: int = Field(0, ge=0)
    """A rollout has this much room beyond its right answer. Room that goes unused is budget left
    unspent."""

    signal_groups: Count = Field(256, ge=0, le=100_000)
    """Before training, each arm samples so many groups, and the run stops if too few have mixed
    rewards. 0 turns the check off."""

    least_mixed: float = Field(0.0, ge=0, le=1)
    """Only the kinds of problem in which this share of those groups was mixed are trained on."""

    kl_weight: float = Field(0.0, ge=0)
    """The weight of a KL term that holds the model near its start. Without LoRA, it takes the
    memory of a second model."""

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
