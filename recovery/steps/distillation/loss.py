"""The next-token loss and the KL to a teacher, balanced row by row.

As in ALM (arXiv 2503.20083), each loss is divided by the length of its gradient, since fixed
weights lose the gain. We take that gradient at the logits and for each row, so that it does not
depend on the ranks or the micro-batches. A teacher that predicts a row no better than the student
does is left out of it: an original is often poor in the new language.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig
from trl.models import unwrap_model_for_generation

from recovery.compute import ranks
from recovery.inference.sampling import sample
from recovery.packing.attention import takes_packing
from recovery.steps.distillation.cells import Cells
from recovery.tokens.alignment import Aligned, Aligner, Place
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.models import load_answering, unwrapped
from recovery.training.rows import STAND_IN, TokenRow, logits_at
from recovery.training.run import Metrics, TrainingRun, derive_seed

_MOST_LOGITS = 2**27
# The student writes at most so many of a row's last tokens itself.
_MOST_SAMPLED = 16
# Where the two all but agree, the KL's gradient is rounding error, and must not be scaled up far.
_MOST_GAIN = 10
_TINY = 1e-30


class Lesson:
    """It is the `RowLoss` of distillation. What it reports is the next-token loss alone."""

    def __init__(
        self, run: TrainingRun, student: Vocabulary, teacher: str, share: float, sampled: float
    ) -> None:
        """Load the `teacher`, which gets this `share` of each row's gradient.

        In the share `sampled` of the rows, the student writes the last tokens itself.
        """
        self.seed, self.teacher_share, self.sampled_share = run.seed, share, sampled
        packs = "supervised" not in run.compute.plain_paths
        self.teacher = load_answering(Path(teacher), run.precision, packs=packs)
        self.aligner = Aligner(Vocabulary.load(teacher), student)
        self.cells = Cells(self.aligner)
        self.room = _MOST_LOGITS // max(student.size, self.aligner.teacher.size)
        self._teacher_read = 0

    def counts(self) -> Metrics:
        """Return the tokens that the teacher has read on all ranks since the last call."""
        read = sum(ranks.gather(self._teacher_read))
        self._teacher_read = 0
        return {"teacher_read": read}

    def __call__(self, trainer: Any, model: Any, rows: list[TokenRow]) -> torch.Tensor:
        is_sampled = [self._rng(row).random() < self.sampled_share for row in rows]
        if self.sampled_share:
            rows = self._with_samples(trainer, rows, is_sampled)
        read = rows or [STAND_IN]
        ids, places = [row.ids for row in read], [row.places for row in read]
        logits = logits_at(model, unwrapped(trainer.model), ids, places)  # [predicted, vocabulary]
        if not rows:
            return logits.sum() * 0
        with torch.no_grad():
            loss, gradient = self._gradient(logits.float().softmax(-1), rows, is_sampled)
        # The sum below has the value of `loss`, and hands the logits exactly that gradient.
        carrier = (logits * gradient).sum()
        return loss + (carrier - carrier.detach())

    def _gradient(
        self,
        chances: torch.Tensor,  # [predicted, vocabulary]
        rows: list[TokenRow],
        is_sampled: list[bool],
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the next-token loss, and the gradient of both losses at the logits.

        That gradient overwrites `chances`, the student's probabilities.
        """
        device = chances.device
        right = torch.from_numpy(np.concatenate([row.predicted for row in rows])).to(device)
        row_lengths = torch.tensor([len(row.places) for row in rows], device=device)
        row_of = torch.repeat_interleave(row_lengths)  # [predicted]
        every = torch.arange(len(right), device=device)

        def row_sums(values: torch.Tensor, predictions: torch.Tensor) -> torch.Tensor:  # [rows]
            return values.new_zeros(len(rows)).index_add_(0, row_of[predictions], values)

        taught, targets = self._targets(rows, chances)
        kl_gradient, leads = self._kl_gradient(chances[taught], targets, right[taught])
        losses = -chances[every, right].add(_TINY).log()  # [predicted]
        # The next-token loss has each probability as its gradient, less one for the right token.
        text_gradient = chances
        text_gradient[every, right] -= 1

        text_squares = row_sums(text_gradient.norm(dim=1) ** 2, every)
        kl_squares = row_sums(kl_gradient.norm(dim=1) ** 2, taught)
        gains = (text_squares / kl_squares.clamp(min=_TINY)).sqrt().clamp(max=_MOST_GAIN)  # [rows]
        shares = torch.where(row_sums(leads, taught) > 0, self.teacher_share, 0.0)  # [rows]
        # A sample has no right tokens to learn, or to judge the teacher by.
        shares = torch.where(torch.tensor(is_sampled, device=device), 1, shares)
        weights = chances.new_tensor([row.weight for row in rows])  # [rows]
        text_gradient *= (weights * (1 - shares))[row_of, None]
        kl_gradient *= (weights * shares * gains)[row_of[taught], None]
        return (losses * weights[row_of]).sum(), text_gradient.index_add_(0, taught, kl_gradient)

    def _kl_gradient(
        self,
        chances: torch.Tensor,  # [taught, vocabulary]
        targets: torch.Tensor,  # [taught, vocabulary]
        right: torch.Tensor,  # [taught]
    ) -> tuple[torch.Tensor, torch.Tensor]:  # [taught, vocabulary], [taught]
        """Return the gradient of the KL over cells at the logits, and the teacher's leads.

        A lead is the log of how much likelier the teacher finds the right cell than the student
        does. The `targets` are overwritten.
        """
        # A row of the head that has no token is a cell of its own.
        cell_of = torch.arange(chances.shape[1], device=chances.device)  # [vocabulary]
        cell_of[: len(self.cells.of_token)] = torch.tensor(self.cells.of_token)
        cell_chances = torch.zeros_like(chances).index_add_(1, cell_of, chances)
        ratios = targets.div_(cell_chances.clamp_(min=_TINY))
        every = torch.arange(len(right), device=chances.device)
        leads = ratios[every, cell_of[right]].add(_TINY).log()
        # A token's gradient is its probability, times one less the ratio of its cell.
        return ratios.index_select(1, cell_of).neg_().add_(1).mul_(chances), leads

    def _targets(
        self, rows: list[TokenRow], like: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:  # [taught], [taught, vocabulary]
        """Return the numbers of the predictions that the teacher has a target for, and those."""
        alignments = self.aligner.align([list(row.ids) for row in rows])
        self.cells.learn(place.begun for aligned in alignments for place in aligned.places)
        taught: list[int] = []
        begun: list[bytes] = []
        teacher_rows, teacher_places, earlier_predictions = [], [], 0
        for row, aligned in zip(rows, alignments, strict=True):
            if places := [one for one in aligned.places if self._can_teach(row, aligned, one)]:
                taught += [earlier_predictions + row.places.index(one.student) for one in places]
                begun += [one.begun for one in places]
                teacher_rows.append(aligned.ids)
                teacher_places.append([one.teacher for one in places])
            earlier_predictions += len(row.places)
        numbers = torch.tensor(taught, dtype=torch.long, device=like.device)
        if not taught:
            return numbers, like.new_zeros(0, like.shape[1])
        self._teacher_read += sum(map(len, teacher_rows))
        self.teacher.to(like.device)
        logits = logits_at(self.teacher, self.teacher, teacher_rows, teacher_places)
        return numbers, self.cells.targets(logits, begun, like.shape[1])

    def _can_teach(self, row: TokenRow, aligned: Aligned, place: Place) -> bool:
        """Tell whether both predict a token at this place, and the text goes on in one cell."""
        if place.student not in row.places or place.teacher + 1 >= len(aligned.ids):
            return False
        # Where the two go on in different cells, the teacher's says nothing of the text.
        teacher_cell = self.cells.cell(aligned.ids[place.teacher + 1], place.begun)
        token, cell_of = row.ids[place.student + 1], self.cells.of_token
        return teacher_cell == (cell_of[token] if token < len(cell_of) else token)

    def _rng(self, row: TokenRow) -> np.random.Generator:
        """A row's draws follow from its ids, so they are the same in any pass and on any rank."""
        return np.random.default_rng(derive_seed(self.seed, list(row.ids)))

    @torch.no_grad()
    def _with_samples(
        self, trainer: Any, rows: list[TokenRow], is_sampled: list[bool]
    ) -> list[TokenRow]:
        """Let the student rewrite the ends of some rows, at the length that was budgeted."""
        chosen = [number for number, sampled in enumerate(is_sampled) if sampled]
        prompts, limits, draws = [], [], []
        for row in (rows[number] for number in chosen):
            start = max(row.context, len(row.ids) - _MOST_SAMPLED)
            prompts.append(list(row.ids[:start]))
            limits.append(len(row.ids) - start)
            # The row's first number has decided that it is sampled.
            draws.append(self._rng(row).random(1 + _MOST_SAMPLED)[1:])
        with (
            unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator) as wrapped,
            trainer.accelerator.autocast(),
        ):
            model = unwrapped(wrapped)
            if takes_packing(model):
                written = sample(model, prompts, np.array(draws), 1.0, lambda _: False, limits)
            else:
                written = [_generate(model, *one) for one in zip(prompts, limits, strict=True)]
        rows = list(rows)
        for number, prompt, ids in zip(chosen, prompts, written, strict=True):
            rows[number] = replace(rows[number], ids=prompt + ids)
        return rows


def _generate(model: Any, prompt: list[int], count: int) -> list[int]:
    """Sample so many tokens on the plain path, with no stop and none of the model's preferences."""
    model.generation_config = GenerationConfig(do_sample=True, top_k=0, pad_token_id=0)
    ids = torch.tensor([prompt], device=model.device)
    written = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count)
    return written[0, len(prompt) :].tolist()
