"""What only some steps have: problems, text, rollouts, an optimiser or a notation of their own."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Protocol

from data_gen.base.errors import InputError
from data_gen.examples import Example
from data_gen.languages import Wordings
from data_gen.passages import Passage, Reading
from evals.language_model import Responder
from recovery.cures.schedule import Meter, Rollouts
from recovery.inference.rollouts import Rollout
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.settings import Optimiser

Reward = Callable[[Example, Rollout], float]


@dataclass(frozen=True)
class ProblemUse:
    """How a step trains on arithmetic problems."""

    per_update: int
    shots: int
    stem_share: float
    # The step's own setting comes before posttraining.wordings, and its usual ones come last.
    wordings: Wordings | None
    usual_wordings: Wordings = "training"

    def wordings_beside(self, shared: Wordings | None) -> Wordings:
        """Return the wordings that are trained on, where posttraining.wordings is `shared`."""
        return self.wordings or shared or self.usual_wordings


@dataclass(frozen=True)
class TextSupply:
    """A run's text, with the subject's tokenizer and the one that it replaced."""

    reading: Reading
    held_out: list[str]
    subject: Vocabulary
    original: Vocabulary


@dataclass(frozen=True)
class TextUse:
    """How a step reads text. A subclass may choose other passages, or take notes on the text."""

    tokens_per_update: int = 0
    # The share of all tokens that is text, in a step that replays some beside its problems.
    replay_share: float = 0.0

    def tokens_due(self, updates: int, problem_tokens: int) -> float:
        """Return the tokens of text that go with so many updates and tokens of problems."""
        replayed = problem_tokens * self.replay_share / (1 - self.replay_share)
        return updates * self.tokens_per_update + replayed

    def row_bytes(self, passage_bytes: int) -> int:
        """Return the most bytes of the row that the step makes of a passage."""
        return passage_bytes

    def passages(self, supply: TextSupply) -> Iterator[Passage]:
        return supply.reading.passages(supply.held_out)

    def notes(self, supply: TextSupply) -> dict[str, Any]:
        """Return what `fit` needs to know of the text beyond its passages, as JSON."""
        return {}


@dataclass(frozen=True)
class RolloutUse:
    """How a step samples answers, rewards them, and first checks that rewards differ."""

    size: Rollouts
    temperature: float
    reward: Reward
    # A reward of a plug-in's may depend on any of the step's settings.
    has_own_reward: bool
    signal_groups: int
    least_mixed: float

    def earned(self, example: Example, rollout: Rollout) -> float:
        """Return the reward. TRL would pass over one that is missing, and train on the rest."""
        reward = self.reward(example, rollout)
        if not (isinstance(reward, Real) and math.isfinite(reward)):
            raise InputError(
                f"`reward` gave {reward!r} for {rollout.completion!r}, and must give a number"
            )
        return float(reward)


class Notation(Protocol):
    """Another way to write numbers. It leaves a model that only its own code can load."""

    def meter(self, vocabulary: Vocabulary) -> Meter: ...

    def reworded(self, example: Example) -> Example: ...

    def load(self, folder: Path) -> Responder: ...


@dataclass(frozen=True)
class Parts:
    """What a step is made of. The schedule, the checks and the launcher all go by this record."""

    problems: ProblemUse | None = None
    text: TextUse | None = None
    rollouts: RolloutUse | None = None
    notation: Notation | None = None
    # A step without an optimiser makes one change, so it has no rate and no checkpoints.
    optimiser: Optimiser | None = None
    learning_rates: tuple[float, ...] = ()
    # What a step cannot use of its share goes to the later steps of its cure.
    most_tokens: int | None = None
    # A teacher is a second model in memory.
    has_teacher: bool = False
    # Several ranks can share a run of a step that spreads.
    spreads: bool = False
    # A step that takes no LoRA changes and stores the full weights.
    takes_lora: bool = False

    def usable(self, budget_tokens: int) -> int:
        """Return as much of a budget as the step can use."""
        return budget_tokens if self.most_tokens is None else min(budget_tokens, self.most_tokens)

    @property
    def problems_per_update(self) -> int:
        return self.problems.per_update if self.problems else 0

    @property
    def rollout_size(self) -> Rollouts | None:
        return self.rollouts.size if self.rollouts else None
