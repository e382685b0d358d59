"""GRPO's settings, and its place in a study."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

from data_gen.base.errors import InputError
from data_gen.base.settings import Count
from recovery.compute import ranks
from recovery.methods.grpo.signal import Judging, Sampling
from recovery.posttraining.method import Method, Rates, label
from recovery.posttraining.schedule import Rollouts
from recovery.posttraining.text_methods import Replaying
from recovery.stages.stage import Input, Output, Stage
from recovery.training.settings import Precision

if TYPE_CHECKING:
    from recovery.posttraining.training import Training

# The settings that change what an untrained arm's groups look like.
_SAMPLING = {"shots", "stem_share", "wordings", "temperature", *Rollouts.__dataclass_fields__}


class Grpo(Replaying):
    spreads, not_swept = True, (*Method.not_swept, "signal_groups")
    # A model is seldom right in a wording that is new to it, and what it learns there has not
    # carried over to the probe's.
    usual_wordings = "both"

    # The best rate falls with a model's width, and is higher for LoRA, so by default it is swept.
    learning_rates: Rates = (3e-6, 3e-5, 3e-4)
    # Every rollout pays for its shots, but with none a base model seldom answers.
    shots: int = Field(1, ge=0, le=64)
    problems_per_step: Count = Field(16, ge=1)
    group_size: int = Field(8, ge=2)
    temperature: float = Field(1.0, gt=0)
    # Room in a rollout beyond the right answer. Unused room is budget left unspent.
    spare_tokens: int = Field(0, ge=0)
    signal_groups: Count = Field(256, ge=0, le=100_000)
    least_mixed: float = Field(0.0, ge=0, le=1)
    kl_weight: float = Field(0.0, ge=0)

    @model_validator(mode="after")
    def _check_strata(self) -> Self:
        if self.least_mixed and not self.signal_groups:
            raise ValueError("least_mixed chooses strata by sampled groups; set signal_groups too")
        return self

    @property
    def rollouts(self) -> Rollouts:
        return Rollouts(self.group_size, self.spare_tokens)

    @property
    def has_teacher(self) -> bool:
        """The model as it was, which the KL term holds it to."""
        return self.kl_weight > 0

    def check_ranks(self, count: int) -> None:
        if (rollouts := self.problems_per_step * self.group_size) % count:
            raise InputError(
                f"grpo.problems_per_step × grpo.group_size is {rollouts}, "
                f"which {count} processes cannot share equally"
            )

    def fit(self, training: "Training") -> dict[str, Any]:
        from recovery.methods.grpo.trainer import Replay, make_trainer, train_grpo

        self.check_ranks(ranks.world_size())
        trainer = make_trainer(training, self.temperature, kl_weight=self.kl_weight)
        trainer.replay = Replay(training.passages, self.replay_share) if self.replay_share else None
        return train_grpo(trainer, training)

    def signal_stages(
        self,
        name: str,
        arms: Mapping[str, Input],
        examples: Mapping[str, Any],
        precision: Precision,
    ) -> list[Stage]:
        if not self.signal_groups:
            return []
        stages: list[Stage] = []
        sampled = {}
        for index, variant in enumerate(self.variants):
            trial = self.varied(variant)
            ending = label({key: variant[key] for key in variant if key in _SAMPLING})
            for arm, model in arms.items():
                stages.append(
                    Sampling(
                        f"groups.{name}.{arm}{ending}",
                        {"model": model},
                        method=trial,
                        examples={**examples, "split": "validation"},
                        count=trial.signal_groups,
                        temperature=trial.temperature,
                        precision=precision,
                    )
                )
                sampled[f"{index}.{arm}"] = Output(stages[-1].name, "groups.jsonl")
        settings: dict[str, Any] = {"variants": self.variants, "least_mixed": self.least_mixed}
        return [*stages, Judging(f"signal.{name}", sampled, method=name, **settings)]
