"""An encoding grafted onto a study's arm: its cost, its training, and its answers to the probe."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import transformers

from data_gen.examples import Example
from evals.language_model import Request, Response
from recovery.cures.schedule import Meter
from recovery.cures.training import Training
from recovery.numbers import folders
from recovery.numbers.alphabets import ArmTokens
from recovery.numbers.encodings import make_encoding
from recovery.numbers.gradient import add_gradient
from recovery.numbers.settings import Description
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.stepwise import descend
from recovery.training.trained_layers import tables


class EncodedMeter(Meter):
    """It counts examples as the graft will read them, without loading any weights."""

    def __init__(self, vocabulary: Vocabulary, description: Description) -> None:
        super().__init__(vocabulary)
        grafted = description.model_copy(update={"scale": 1.0})
        self.encoding = make_encoding(grafted, ArmTokens(vocabulary, vocabulary.size), 1)

    def lengths(self, examples: Sequence[Example]) -> list[tuple[int, int]]:
        rows = (self.encoding.row(one.prompt, one.completion) for one in examples)
        return [(row.context, row.completion_tokens) for row in rows]


def fit_graft(training: Training, description: Description) -> dict[str, Any]:
    run, updates = training.run, training.schedule.steps
    transformers.set_seed(run.seed)
    model, description = folders.grafted(run.model, description)

    def gradient(number: int, spent: int) -> dict[str, float]:
        rows = [model.encoding.row(one.prompt, one.completion) for one in updates[number]]
        loss = add_gradient(
            model, rows, run.compute.micro_batch_tokens, bf16=run.precision == "bf16"
        )
        return {"loss": loss, "tokens": sum(len(row.tokens) for row in rows)}

    # Weights that were spread for stochastic rounding mean only what they round to.
    save = partial(folders.save, model, description, rounded=run.precision == "bf16")
    predicted = training.cost.answer_tokens
    return descend(run, model, gradient, len(updates), save, tables(model.backbone), predicted)


class GraftResponder:
    """A trained graft as the probe asks it.

    It gives no likelihoods, since those of a value and of a text cannot be compared. A completion
    gets `more_bytes` beyond the probe's limit, for a scratchpad.
    """

    def __init__(self, folder: Path, more_bytes: int) -> None:
        self.model, self.more_bytes = folders.load(folder), more_bytes

    def count_tokens(self, text: str) -> int:
        return len(self.model.encoding.prompt(text))

    def respond(
        self, requests: Sequence[Request], completion_bytes: int, on_done: Callable[[Request], None]
    ) -> list[Response]:
        room = completion_bytes + self.more_bytes
        prompts = [one.prompt for one in requests]
        written = self.model.answers(prompts, room, lambda index: on_done(requests[index]))
        return [Response(text, cut_off, ()) for text, cut_off in written]
