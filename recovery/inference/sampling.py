"""Sampling rollouts from given random numbers, so that the fast and the plain path draw alike."""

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
    """Return one rollout for each prompt. The prompt's row of uniform `draws` picks its tokens."""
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
    reader = Reader(model, tree)

    def choose(paths: dict[int, Path]) -> dict[int, int]:
        rows_at = defaultdict(list)
        for row, path in paths.items():
            rows_at[path[-1]].append(row)
        column = next(len(path) - len(starts[row]) for row, path in paths.items())
        chosen: dict[int, int] = {}
        for nodes, logits in reader.logits(list(rows_at)):  # [nodes, vocabulary]
            totals = (logits / temperature).softmax(-1).cumsum(-1, dtype=torch.float64)
            points = np.zeros((len(nodes), max(len(rows_at[node]) for node in nodes)))
            for line, node in zip(points, nodes, strict=True):
                line[: len(rows_at[node])] = draws[rows_at[node], column]
            scaled = torch.from_numpy(points).to(totals.device) * totals[:, -1:]  # [nodes, rows]
            # The bound matters only for weights that are not finite, which the update reports.
            tokens = torch.searchsorted(totals, scaled, right=True).clamp(max=totals.shape[1] - 1)
            for node, picked in zip(nodes, tokens.tolist(), strict=True):
                chosen.update(zip(rows_at[node], picked, strict=False))
        return chosen

    with weights_laid_out(model):
        return reader.write_on(
            starts, choose, lambda row, ids: len(ids) == limits[row] or has_ended(ids)
        )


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
            ids.append(min(int((totals <= row[len(ids)] * totals[-1]).sum()), len(totals) - 1))
    return written
