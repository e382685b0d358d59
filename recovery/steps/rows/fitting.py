"""Token Distillation, at the boundaries that both tokenizers share, as in MATT (arXiv 2510.21954).

The swapped model is the student and the original its teacher. Wherever both have read the same
bytes, the student's hidden state at one layer is drawn towards the teacher's. Only the new tokens'
input rows have a gradient, and neither model runs past that layer. A row that reads well predicts
badly, so a tied head is untied and keeps the rows that it had.
"""

from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from recovery.compute.devices import device
from recovery.cures.training import Training
from recovery.tokens.alignment import Aligned, Aligner
from recovery.tokens.counterparts import new_ids
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.models import DTYPES, load_model
from recovery.training.saving import save_trained
from recovery.training.stepwise import descend
from recovery.training.trained_layers import layers, untie

# A token that is not new has this in the place of its slot.
_NO_SLOT = -1


def fit_rows(training: Training, original: str, depth: float) -> dict[str, Any]:
    """Fit the new rows, save the model, and return the facts for training.json.

    `original` is the teacher's folder. The states are compared after the share `depth` of the
    layers.
    """
    run = training.run
    aligner = Aligner(Vocabulary.load(original), training.vocabulary)
    teacher = load_model(Path(original), DTYPES[run.precision], packs=False)
    student = load_model(run.model, packs=False)
    untie(student)
    for model in (teacher, student):
        model.requires_grad_(False).to(device())
        _stop_after(model, depth)
    new = new_ids(aligner.teacher, aligner.student)
    new_set = set(new)
    table = student.get_input_embeddings().weight  # [vocabulary, width]
    changes = _Changes(student.get_input_embeddings(), new)
    rows_before = table[new]  # [new, width]

    def add_gradient(update: int, _: int) -> dict[str, float]:
        snippets = training.passages[update]
        tokens, total, teacher_tokens = sum(map(len, snippets)), 0.0, 0
        at_once = max(1, run.compute.micro_batch_tokens // max(map(len, snippets)))
        for first in range(0, len(snippets), at_once):
            some = snippets[first : first + at_once]
            alignments = aligner.align(some)
            if not (boundaries := _shared_boundaries(some, alignments, new_set)):
                continue
            snippet, student_place, teacher_place = torch.tensor(boundaries).T  # [boundaries] each
            # The teacher may be unable to write a snippet, but cannot read an empty row.
            teacher_rows = [aligned.ids or [0] for aligned in alignments]
            with torch.autocast(device(), torch.bfloat16, enabled=run.precision == "bf16"):
                wanted = _states(teacher, teacher_rows)[snippet, teacher_place].float()
                found = _states(student, some)[snippet, student_place].float()
            # The error is relative, since a few tokens have states many times the others' length.
            errors = (found - wanted).square().sum(-1) / wanted.square().sum(-1)  # [boundaries]
            loss = errors.sum() / tokens
            loss.backward()
            total += loss.item()
            teacher_tokens += sum(len(aligned.ids) for aligned in alignments)
        return {"loss": total, "tokens": tokens, "teacher_tokens": teacher_tokens}

    def save(folder: Path) -> None:
        table[new] = rows_before + changes.rows.detach()
        save_trained(student, run, folder)
        # Training may go on, and would then add the changes twice.
        table[new] = rows_before

    totals = descend(run, changes, add_gradient, len(training.passages), save)
    read = {token for snippets in training.passages for ids in snippets for token in ids}
    return totals | {"new_rows": len(new), "fitted_rows": len(new_set & read)}


def _shared_boundaries(
    snippets: list[list[int]], alignments: list[Aligned], new: set[int]
) -> list[tuple[int, int, int]]:
    """List where both have read the same: the snippet, the student's place and the teacher's."""
    boundaries = []
    for number, (ids, aligned) in enumerate(zip(snippets, alignments, strict=True)):
        # Before its first new token, a snippet has nothing to fit.
        start = next((place for place, token in enumerate(ids) if token in new), len(ids))
        boundaries += [
            (number, place.student, place.teacher)
            for place in aligned.places
            if not place.begun and place.student >= start
        ]
    return boundaries


class _Changes(torch.nn.Module):
    """It adds its rows to the new tokens' embeddings, so that the whole table needs no gradient."""

    def __init__(self, embeddings: Any, new: list[int]) -> None:
        super().__init__()
        table = embeddings.weight  # [vocabulary, width]
        self.rows = torch.nn.Parameter(table.new_zeros(len(new), table.shape[1]))  # [new, width]
        ids = torch.tensor(new, device=table.device)
        # A new token's slot is the number of its row in `rows`.
        self.slots = ids.new_full([len(table)], _NO_SLOT)  # [vocabulary]
        self.slots[ids] = torch.arange(len(new), device=table.device)
        # Gemma's embeddings scale what they look up.
        self.scale = float(embeddings(ids).norm() / table[ids].norm())
        embeddings.register_forward_hook(self._add)

    def _add(self, _: Any, inputs: tuple[torch.Tensor], embedded: torch.Tensor) -> torch.Tensor:
        slots = self.slots[inputs[0]]  # [snippets, tokens]
        # An old token looks up the first row, and then takes none of it.
        changes = torch.nn.functional.embedding(slots.clamp(min=0), self.rows)
        scales = torch.where(slots == _NO_SLOT, 0.0, self.scale)
        return embedded + changes * scales[..., None]  # [snippets, tokens, width]


class _EarlyExit(Exception):
    """It ends a forward pass, whatever the family, and carries the hidden states."""

    def __init__(self, states: torch.Tensor) -> None:
        self.states = states


def _stop_after(model: Any, depth: float) -> None:
    def stop(layer: Any, inputs: Any, output: Any) -> None:
        raise _EarlyExit(output[0] if isinstance(output, tuple) else output)

    stack = layers(model)
    count = max(1, round(depth * len(stack)))
    stack[count - 1].register_forward_hook(stop)


def _states(model: Any, rows: list[list[int]]) -> torch.Tensor:  # [rows, tokens, width]
    """Return the hidden states at the layer after which the model has been told to stop."""
    ids = pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(model.device)
    try:
        model(input_ids=ids, use_cache=False)
    except _EarlyExit as early:
        return early.states
    raise AssertionError("the layer was not reached")
