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
from recovery.packing.attention import takes_packing
from recovery.steps.distillation.cells import Cells
from recovery.steps.grpo.shared_prompts import sample
from recovery.tokens.alignment import Aligner
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.models import load_answering, unwrapped
from recovery.training.rows import TokenRow, logits_at
from recovery.training.run import TrainingRun, derive_seed

_MOST_LOGITS = 2**27
_MOST_SAMPLED = 16
# Where the two all but agree, the KL's gradient is rounding error.
_MOST_GAIN = 10
_TINY = 1e-30


class Lesson:
    def __init__(
        self, run: TrainingRun, student: Vocabulary, teacher: str, share: float, sampled: float
    ) -> None:
        self.seed, self.share, self.sampled_share = run.seed, share, sampled
        packs = "supervised" not in run.compute.plain_paths
        self.teacher = load_answering(Path(teacher), run.precision, packs=packs)
        self.aligner = Aligner(Vocabulary.load(teacher), student)
        self.cells = Cells(self.aligner)
        self.room = _MOST_LOGITS // max(student.size, self.aligner.teacher.size)
        self._read = 0

    def counts(self) -> dict[str, float]:
        read, self._read = sum(ranks.gather(self._read)), 0
        return {"teacher_read": read}

    def __call__(self, trainer: Any, model: Any, rows: list[TokenRow]) -> torch.Tensor:
        is_own = [self._rng(row).random() < self.sampled_share for row in rows]
        if self.sampled_share:
            rows = self._with_samples(trainer, rows, is_own)
        # Every rank must take part in every pass.
        read = rows or [TokenRow([0, 0], 1)]
        places = [range(row.context - 1, len(row.ids) - 1) for row in read]
        logits = logits_at(model, unwrapped(trainer.model), [row.ids for row in read], places)
        if not rows:
            return logits.sum() * 0
        with torch.no_grad():
            loss, gradient = self._gradient(logits.float().softmax(-1), rows, is_own)
        moved = (logits * gradient).sum()
        return loss + (moved - moved.detach())

    def _gradient(
        self, chances: torch.Tensor, rows: list[TokenRow], is_own: list[bool]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The next-token loss, which is logged, and the gradient of both losses at the logits."""
        tensor = chances.new_tensor
        predicted = [row.ids[row.context :] for row in rows]
        right = torch.from_numpy(np.concatenate(predicted)).to(chances.device)
        counts = torch.tensor(list(map(len, predicted)), device=right.device)
        row_of, each = torch.repeat_interleave(counts), torch.arange(len(right)).to(right)

        def by_row(values: torch.Tensor, at: torch.Tensor = each) -> torch.Tensor:
            return values.new_zeros(len(rows)).index_add_(0, row_of[at], values)

        taught, targets = self._targets(rows, chances)
        cell_of = torch.arange(chances.shape[1]).to(right)
        cell_of[: len(self.cells.of_token)] = torch.tensor(self.cells.of_token)
        some = chances[taught]
        own = torch.zeros_like(some).index_add_(1, cell_of, some)
        ratios = targets.div_(own.clamp_(min=_TINY))
        lead = by_row(ratios[each[: len(taught)], cell_of[right[taught]]].add(_TINY).log(), taught)
        of_kl = ratios.index_select(1, cell_of).neg_().add_(1).mul_(some)
        surprise = -chances[each, right].add(_TINY).log()
        chances[each, right] -= 1
        lengths = by_row(chances.norm(dim=1) ** 2), by_row(of_kl.norm(dim=1) ** 2, taught)
        gain = (lengths[0] / lengths[1].clamp(min=_TINY)).sqrt().clamp(max=_MOST_GAIN)
        # A sample has no right tokens to learn, or to judge the teacher by.
        sampled, weights = tensor(is_own).bool(), tensor([row.weight for row in rows])
        share = torch.where(sampled, 1, (lead > 0) * self.share)
        chances *= (weights * (1 - share))[row_of, None]
        of_kl *= (weights * share * gain)[row_of[taught], None]
        return (surprise * weights[row_of]).sum(), chances.index_add_(0, taught, of_kl)

    def _targets(
        self, rows: list[TokenRow], like: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The predictions for which the teacher has a target, and those targets."""
        aligned = self.aligner.align([list(row.ids) for row in rows])
        self.cells.learn(place.begun for one in aligned for place in one.places)
        taught, begun, asked, first = [], [], [], 0
        for row, one in zip(rows, aligned, strict=True):
            places = [
                place
                for place in one.places
                if row.context <= place.student + 1 < len(row.ids)
                and place.teacher + 1 < len(one.ids)
                # Where the two go on in different cells, the teacher's says nothing of the text.
                and self.cells.cell(one.ids[place.teacher + 1], place.begun)
                == self._cell(row.ids[place.student + 1])
            ]
            taught += [first + place.student + 1 - row.context for place in places]
            begun += [place.begun for place in places]
            asked += [(one.ids, [place.teacher for place in places])] * bool(places)
            first += len(row.ids) - row.context
        at = torch.tensor(taught, dtype=torch.long, device=like.device)
        if not asked:
            return at, like[:0].clone()
        ids, wanted = zip(*asked, strict=True)
        self._read += sum(map(len, ids))
        logits = logits_at(self.teacher.to(like.device), self.teacher, ids, wanted)
        return at, self.cells.targets(logits, begun, like.shape[1])

    def _cell(self, token: int) -> int:
        return self.cells.of_token[token] if token < len(self.cells.of_token) else token

    def _rng(self, row: TokenRow) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.seed, list(row.ids)))

    @torch.no_grad()
    def _with_samples(
        self, trainer: Any, rows: list[TokenRow], is_own: list[bool]
    ) -> list[TokenRow]:
        """Each keeps its length, so it costs what the schedule counted."""
        chosen = [row for row, own in zip(rows, is_own, strict=True) if own]
        starts = [max(row.context, len(row.ids) - _MOST_SAMPLED) for row in chosen]
        prompts = [list(row.ids[:start]) for row, start in zip(chosen, starts, strict=True)]
        limits = [len(row.ids) - start for row, start in zip(chosen, starts, strict=True)]
        draws = np.array([self._rng(row).random(1 + _MOST_SAMPLED)[1:] for row in chosen])
        with (
            unwrap_model_for_generation(trainer.model_wrapped, trainer.accelerator) as wrapped,
            trainer.accelerator.autocast(),
        ):
            model = unwrapped(wrapped)
            if takes_packing(model):
                written = sample(model, prompts, draws, 1.0, lambda _: False, limits)
            else:
                written = [_write(model, *one) for one in zip(prompts, limits, strict=True)]
        new = (prompt + more for prompt, more in zip(prompts, written, strict=True))
        return [
            replace(r, ids=next(new)) if own else r for r, own in zip(rows, is_own, strict=True)
        ]


def _write(model: Any, prompt: list[int], count: int) -> list[int]:
    model.generation_config = GenerationConfig(do_sample=True, top_k=0, pad_token_id=0)
    ids = torch.tensor([prompt], device=model.device)
    written = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count)
    return written[0, len(prompt) :].tolist()
