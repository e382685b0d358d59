"""Sampling rollouts from given random numbers, so that the fast and the plain path draw alike.

`generate` draws from torch's generator, so a rollout depends on what else is in its batch. Here
each token has a uniform number of its own, and is the first whose cumulative probability passes it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from recovery.compute.cpu_products import weights_laid_out
from recovery.packing.attention import takes_packing
from recovery.packing.reader import Reader
from recovery.packing.tree import Path, TokenTree


def sample(
    model: Any,
    prompts: list[list[int]],
    draws: np.ndarray,  # [prompts, longest limit]
    temperature: float,
    has_ended: Callable[[list[int]], bool],
    limits: Sequence[int],
) -> list[list[int]]:
    """Return one rollout for each prompt. The prompt's row of uniform `draws` picks its tokens.

    A rollout goes on until `has_ended` says so of its ids, or it has as many as its limit.
    """
    write = sample_together if takes_packing(model) else sample_each
    return write(model, prompts, draws, temperature, has_ended, limits)


def sample_together(
    model: Any,
    prompts: list[list[int]],
    draws: np.ndarray,
    temperature: float,
    has_ended: Callable[[list[int]], bool],
    limits: Sequence[int],
) -> list[list[int]]:
    """This is the fast path, on which sequences that begin alike are computed once."""
    tree = TokenTree()
    starts = [tree.extend([], prompt) for prompt in prompts]
    reader = Reader(model, tree, starts)

    def choose(paths: dict[int, Path]) -> dict[int, int]:
        # Rows that have written the same so far share a node, and so its logits.
        rows_at = defaultdict(list)
        for row, path in paths.items():
            rows_at[path[-1]].append(row)
        # Every row gets a token in each round, so any of them shows how many have been written.
        written = next(len(path) - len(starts[row]) for row, path in paths.items())
        chosen: dict[int, int] = {}
        for nodes, logits in reader.logits(list(rows_at)):
            groups = [rows_at[node] for node in nodes]
            points = np.zeros((len(nodes), max(map(len, groups))))  # [nodes, most rows at one]
            for line, rows in zip(points, groups, strict=True):
                line[: len(rows)] = draws[rows, written]
            for rows, tokens in zip(groups, _pick(logits, temperature, points), strict=True):
                chosen.update(zip(rows, tokens, strict=False))
        return chosen

    with weights_laid_out(model):
        return reader.write_on(
            starts, choose, lambda row, ids: len(ids) == limits[row] or has_ended(ids)
        )


def _pick(
    logits: torch.Tensor,  # [nodes, vocabulary]
    temperature: float,
    points: np.ndarray,  # [nodes, draws]
) -> list[list[int]]:  # [nodes, draws]
    totals = (logits / temperature).softmax(-1).cumsum(-1, dtype=torch.float64)
    # Rounding leaves the last total a little off one.
    scaled = torch.from_numpy(points).to(totals.device) * totals[:, -1:]
    tokens = torch.searchsorted(totals, scaled, right=True)
    # The bound matters only for weights that are not finite, which the update reports.
    return tokens.clamp(max=totals.shape[1] - 1).tolist()


def sample_each(
    model: Any,
    prompts: list[list[int]],
    draws: np.ndarray,
    temperature: float,
    has_ended: Callable[[list[int]], bool],
    limits: Sequence[int],
) -> list[list[int]]:
    """This is the plain path, which suits any model and makes a whole pass for every token."""
    written: list[list[int]] = [[] for _ in prompts]
    for ids, prompt, row, limit in zip(written, prompts, draws, limits, strict=True):
        while not ids or not (has_ended(ids) or len(ids) == limit):
            given = torch.tensor([prompt + ids], device=model.device)
            logits = model(input_ids=given, use_cache=False).logits[0, -1].float()  # [vocabulary]
            totals = (logits / temperature).softmax(-1).cumsum(0, dtype=torch.float64)
            token = int((totals <= row[len(ids)] * totals[-1]).sum())
            ids.append(min(token, len(totals) - 1))
    return written
