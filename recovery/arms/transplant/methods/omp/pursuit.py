"""Writing a donor's rows as sparse sums of its rows for the shared tokens."""

import torch

from recovery.arms.transplant.rows import Mixture

# So many tokens are pursued at once. Each holds a basis of one row for each anchor.
_BATCH = 256
# Below this share of a vector's length, what is left of it is float32 rounding.
_ROUNDING = 1e-4


def find_mixtures(
    donor_rows: torch.Tensor, new_ids: list[int], shared_ids: dict[int, int], most_anchors: int
) -> dict[int, Mixture]:
    """Return, for each new token, the source's counterpart of the sum that fits the donor's row."""
    atoms = donor_rows[list(shared_ids)].float()  # [shared tokens, donor's width]
    source_ids = torch.tensor(list(shared_ids.values()))
    count = min(most_anchors, *atoms.shape)
    found: dict[int, Mixture] = {}
    for batch in torch.tensor(new_ids).split(_BATCH):
        chosen, weights = pursue(donor_rows[batch].float(), atoms, count)  # [batch, count]
        mixtures = map(Mixture, source_ids[chosen].tolist(), weights.tolist())
        found.update(zip(batch.tolist(), mixtures, strict=True))
    return found


def pursue(
    wanted: torch.Tensor, atoms: torch.Tensor, count: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return `count` atoms for each wanted row, and their least-squares weights.

    An atom that adds nothing weighs 0. The chosen atoms are kept as basis^T @ triangle, so each new
    one extends the fit, which is never redone.
    """
    rows, width = wanted.shape
    chosen = torch.zeros(rows, count, dtype=torch.long)
    basis = torch.zeros(rows, count, width)
    triangle = torch.eye(count).repeat(rows, 1, 1)  # [rows, count, count]
    coordinates = torch.zeros(rows, count)
    residual, floor = wanted.clone(), _ROUNDING * wanted.norm(dim=1)
    for place in range(count):
        scores = (residual @ atoms.T).abs_().scatter_(1, chosen[:, :place], -1.0)  # [rows, atoms]
        # NumPy's argmax is several times as fast as torch's.
        chosen[:, place] = torch.from_numpy(scores.numpy().argmax(1))
        atom = atoms[chosen[:, place]]  # [rows, width]
        earlier = basis[:, :place]  # [rows, place, width]
        overlap = atom[:, None] @ earlier.mT  # [rows, 1, place]
        rest = atom - (overlap @ earlier)[:, 0]  # [rows, width]
        length = rest.norm(dim=1)
        helps = (residual.norm(dim=1) > floor) & (length > _ROUNDING * atom.norm(dim=1))  # [rows]
        basis[:, place] = torch.where(helps[:, None], rest / length[:, None], 0)
        triangle[:, :place, place] = overlap[:, 0]
        triangle[:, place, place] = torch.where(helps, length, 1)
        coordinates[:, place] = (residual * basis[:, place]).sum(1)
        residual -= coordinates[:, place, None] * basis[:, place]
    weights = torch.linalg.solve_triangular(triangle, coordinates[:, :, None], upper=True)
    return chosen, weights[:, :, 0]
