"""Orthogonal matching pursuit: a new token's row, read off a donor that has the new tokenizer.

From Goddard and Fernandes Neto (2025), arXiv 2506.06607. The donor's row for a token is written as
a sparse sum of its rows for shared tokens, and the same sum is taken of the source's rows. Unlike
the original, tokens are shared by their bytes, special tokens and byte twins are never anchors, and
the pursuit stops early once nothing is left to fit.
"""

from pathlib import Path

import torch

from data_gen.base.errors import InputError
from recovery.arms.transplant.methods import Filler, SourceRows, weighted_sums
from recovery.arms.transplant.routes import Route, anchor_ids
from recovery.arms.transplant.settings import TransplantSettings
from recovery.arms.transplant.tables import Tables
from recovery.tokens.vocabulary import Vocabulary

# Tokens pursued at once. Each holds a basis of `anchors` rows.
_BATCH = 256
# Below this share of a vector's length, what is left of it is float32 rounding.
_ROUNDING = 1e-4


class Omp(Filler):
    def __init__(
        self, source: Vocabulary, target: Vocabulary, settings: TransplantSettings, donor: Path
    ) -> None:
        super().__init__(source, target, settings)
        self.donor = Tables(donor)
        ordinary = [i for i, spelling in enumerate(target.token_bytes) if spelling]
        self.donor.check_rows(ordinary[-1] + 1, donor)
        anchors = anchor_ids(source, target, settings)
        if not anchors:
            raise InputError("The two tokenizers share no token, so omp cannot work. Use fvt.")
        self.anchors, self.in_source = map(torch.tensor, (list(anchors), list(anchors.values())))
        self.new_ids: list[int] = []
        self._solved: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}

    def routes(self, target_ids: list[int]) -> list[Route]:
        self.new_ids = target_ids
        return [Route("omp")] * len(target_ids)

    def rows(self, table: SourceRows, routes: dict[int, Route]) -> torch.Tensor:
        name = self.donor.table_name(head=table.is_head)
        if name not in self._solved:
            self._solved[name] = self._solve(name)
        source_ids, weights = (part[list(routes)] for part in self._solved[name])
        return weighted_sums(table, source_ids.tolist(), weights.flatten())

    def _solve(self, name: str) -> tuple[torch.Tensor, torch.Tensor]:
        """Source ids and their weights, by target id."""
        rows = self.donor.read(name)[: self.target.size]
        if not all(block.isfinite().all() for block in rows.split(_BATCH)):
            raise InputError(
                f"{self.donor.folder} has NaN or infinite embeddings. Use another donor."
            )
        atoms = rows[self.anchors].float()
        count = min(self.settings.anchors, *atoms.shape)
        chosen = torch.zeros(len(rows), count, dtype=torch.long)
        weights = torch.zeros(len(rows), count)
        for ids in torch.tensor(self.new_ids).split(_BATCH):
            chosen[ids], weights[ids] = pursue(rows[ids].float(), atoms, count)
        return self.in_source[chosen], weights


def pursue(
    wanted: torch.Tensor, atoms: torch.Tensor, count: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """For each wanted row, `count` atoms and their least-squares weights; unused ones weigh 0.

    The chosen atoms are kept as basis^T @ triangle, so a step extends the fit and never redoes it.
    """
    size, width = wanted.shape
    chosen = torch.zeros(size, count, dtype=torch.long)
    basis = torch.zeros(size, count, width)
    triangle = torch.eye(count).repeat(size, 1, 1)
    coordinates = torch.zeros(size, count)
    residual, floor = wanted.clone(), _ROUNDING * wanted.norm(dim=1)
    for step in range(count):
        scores = (residual @ atoms.T).abs_().scatter_(1, chosen[:, :step], -1.0)
        # NumPy's argmax is several times as fast as torch's.
        chosen[:, step] = torch.from_numpy(scores.numpy().argmax(1))
        atom, earlier = atoms[chosen[:, step]], basis[:, :step]
        overlap = atom[:, None] @ earlier.mT
        rest = atom - (overlap @ earlier)[:, 0]
        length = rest.norm(dim=1)
        helps = (residual.norm(dim=1) > floor) & (length > _ROUNDING * atom.norm(dim=1))
        basis[:, step] = torch.where(helps[:, None], rest / length[:, None], 0)
        triangle[:, :step, step] = overlap[:, 0]
        triangle[:, step, step] = torch.where(helps, length, 1)
        coordinates[:, step] = (residual * basis[:, step]).sum(1)
        residual -= coordinates[:, step, None] * basis[:, step]
    weights = torch.linalg.solve_triangular(triangle, coordinates[:, :, None], upper=True)
    return chosen, weights[:, :, 0]
