"""Ordinary text beside the problems: passages to train on, and bits per byte on held-out ones."""

import math
import random
from dataclasses import dataclass
from functools import cached_property

import torch

from data_gen.base.errors import InputError
from data_gen.corpus.documents import Bookmark, Documents, identity
from data_gen.corpus.sources import blaming, source_parts
from recovery.numbers.encodings.interface import Encoding, Row
from recovery.numbers.model import SCORED_AT_ONCE, NumberModel, in_passes
from recovery.numbers.settings import Experiment

_PASSAGE_CHARACTERS = 128
# This is more than most problems have, so that few passages come twice where there is text enough.
_PROBLEM_BYTES = 64


@dataclass(frozen=True)
class Passages:
    """An experiment's text: one string to train on, and the documents that are held out."""

    training: str
    held_out: list[str]
    share: float

    @classmethod
    def read(cls, recipe: Experiment) -> "Passages | None":
        """Read as much text as the training can use, or return None if the recipe has none."""
        if not (text := recipe.text):
            return None
        problems = recipe.training.steps * recipe.training.problems_per_step
        wanted_bytes = problems * _PROBLEM_BYTES * text.share / (1 - text.share)
        with blaming("`text`"):
            documents = Documents(text, source_parts(text))
            held_out, kept = documents.held_out(text.held_out_bytes), []
            for document, _ in documents.training(Bookmark(), 0, {*map(identity, held_out)}, None):
                kept.append(document)
                wanted_bytes -= len(document)
                if wanted_bytes <= 0:
                    break
            if not kept:
                raise InputError("all of it is held out. Lower `held_out_bytes`, or add text.")
        return cls("\n".join(kept), held_out, text.share)

    @cached_property
    def checksum(self) -> str:
        return identity("\n".join([self.training, *self.held_out])).hex()

    def draw(self, encoding: Encoding, problem_bytes: int, rng: random.Random) -> list[Row]:
        """Draw the passages that go with one update's problems. Every encoding gets the same."""
        wanted, rows = problem_bytes * self.share / (1 - self.share), []
        while wanted > 0:
            start = rng.randrange(max(1, len(self.training) - _PASSAGE_CHARACTERS))
            passage = self.training[start : start + _PASSAGE_CHARACTERS]
            rows.append(encoding.row("", passage, ends=False))
            wanted -= len(passage.encode())
        return rows

    @torch.no_grad()
    def bits_per_byte(self, model: NumberModel) -> float:
        rows = [
            model.encoding.row("", document[start : start + _PASSAGE_CHARACTERS], ends=False)
            for document in self.held_out
            for start in range(0, len(document), _PASSAGE_CHARACTERS)
        ]
        # The passes are summed one by one, so that fp32 never holds a large total.
        lots = ([rows[index] for index in lot] for lot in in_passes(rows, SCORED_AT_ONCE))
        nats = sum(model.costs(lot).nats.sum().item() for lot in lots)
        return nats / math.log(2) / sum(len(document.encode()) for document in self.held_out)
