"""Token Distillation, at the boundaries that both tokenizers share, as in MATT (arXiv 2510.21954).

Only the new rows have a gradient, and neither model runs past the layer that is compared. A row
that reads well predicts badly, so a tied head is untied and keeps the rows that it had.
"""

from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from recovery.compute.devices import device
from recovery.cures.training import Training
from recovery.tokens.alignment import Aligner
from recovery.tokens.counterparts import new_ids
from recovery.tokens.vocabulary import Vocabulary
from recovery.training import parts
from recovery.training.models import DTYPES, load_model
from recovery.training.saving import save_trained
from recovery.training.stepwise import descend


class _Reached(Exception):
    """It ends a forward pass, whatever the family, and carries the hidden states."""


class _Changes(torch.nn.Module):
    """What is added to the new rows, as the embeddings look them up."""

    def __init__(self, embeddings: Any, new: list[int]) -> None:
        super().__init__()
        self.rows = torch.nn.Parameter(
            embeddings.weight.new_zeros(len(new), embeddings.weight.shape[1])
        )
        self.new = torch.tensor(new, device=self.rows.device)
        self.slots = self.new.new_full([len(embeddings.weight)], -1)
        self.slots[self.new] = torch.arange(len(new)).to(self.new)
        # Gemma's embeddings scale what they look up.
        self.scale = float(embeddings(self.new).norm() / embeddings.weight[self.new].norm())
        embeddings.register_forward_hook(self._add)

    def _add(self, _: Any, given: Any, found: torch.Tensor) -> torch.Tensor:
        slots = self.slots[given[0]]
        changes = torch.nn.functional.embedding(slots.clamp(min=0), self.rows)
        return found + changes * ((slots >= 0) * self.scale)[..., None]


def fit_rows(training: Training, original: str, depth: float) -> dict[str, Any]:
    run = training.run
    aligner = Aligner(Vocabulary.load(original), training.vocabulary)
    teacher = load_model(Path(original), DTYPES[run.precision], packs=False)
    student = load_model(run.model, packs=False)
    parts.untie(student)
    for model in (teacher, student):
        stack = parts.layers(model.requires_grad_(False).to(device()))
        stack[max(1, round(depth * len(stack))) - 1].register_forward_hook(_stop)
    new = new_ids(aligner.teacher, aligner.student)
    table = student.get_input_embeddings().weight
    changes, before = _Changes(student.get_input_embeddings(), new), table[new]
    fresh = set(new)

    def add_gradient(step: int, _: int) -> dict[str, float]:
        rows, total, read = training.passages[step], 0.0, 0
        at_once = max(1, run.compute.micro_batch_tokens // max(map(len, rows)))
        for some in (rows[at : at + at_once] for at in range(0, len(rows), at_once)):
            aligned = aligner.align(some)
            # Before its first new token, a row has nothing to fit.
            starts = [next((n for n, i in enumerate(ids) if i in fresh), len(ids)) for ids in some]
            pairs = [
                (row, place.student, place.teacher)
                for row, one in enumerate(aligned)
                for place in one.places
                if not place.begun and place.student >= starts[row]
            ]
            if not pairs:
                continue
            row, own, theirs = torch.tensor(pairs).T
            with torch.autocast(device(), torch.bfloat16, run.precision == "bf16"):
                wanted = _states(teacher, [one.ids or [0] for one in aligned])[row, theirs].float()
                found = _states(student, some)[row, own].float()
            # Relative, since a few tokens have states that are many times the others' length.
            errors = (found - wanted).square().sum(-1) / wanted.square().sum(-1)
            (loss := errors.sum() / sum(map(len, rows))).backward()
            total, read = total + loss.item(), read + sum(len(one.ids) for one in aligned)
        return {"loss": total, "tokens": sum(map(len, rows)), "teacher_tokens": read}

    def save(folder: Path) -> None:
        table[new] = before + changes.rows.detach()
        save_trained(student, run, folder)
        table[new] = before

    totals = descend(run, changes, add_gradient, len(training.passages), save)
    reached = fresh.intersection(i for step in training.passages for ids in step for i in ids)
    return totals | {"new_rows": len(new), "fitted_rows": len(reached)}


def _stop(layer: Any, given: Any, output: Any) -> None:
    raise _Reached(output[0] if isinstance(output, tuple) else output)


def _states(model: Any, rows: list[list[int]]) -> torch.Tensor:
    ids = pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(model.device)
    try:
        model(input_ids=ids, use_cache=False)
    except _Reached as reached:
        return reached.args[0]
    raise AssertionError("the layer was not reached")
