"""The probe's fast path. Prompts, candidates and completions form one tree, computed once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch

from recovery.inference.batches import batch_tokens, token_values
from recovery.inference.plain_prompts import Answer, Encoded, Rules
from recovery.packing.reader import Reader
from recovery.packing.tree import Path, TokenTree

# Stands for all the tokens that start with a newline.
_LINE_END = -1


def answer_together(
    model: Any, requests: Sequence[Encoded], rules: Rules
) -> Iterator[tuple[int, Answer]]:
    """Each request's number and answer, as it is ready."""
    # In this order, prompts that begin alike meet in one batch.
    waiting = sorted(range(len(requests)), key=lambda number: requests[number].prompt)
    room = batch_tokens(model.device.type, token_values(model.config) * model.dtype.itemsize)
    while waiting:
        batch = _Batch(model, (requests[number] for number in waiting), room)
        size, count = len(batch.tree), len(batch.prompts)
        try:
            answers = batch.answer(rules)
        except RuntimeError as error:
            if count == 1 or not _is_out_of_memory(error):
                raise
            room = min(room, size) // 2
            continue
        yield from zip(waiting[:count], answers, strict=True)
        waiting = waiting[count:]


def _is_out_of_memory(error: RuntimeError) -> bool:
    # The CPU's allocator has no error class of its own.
    return isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)


class _Batch:
    def __init__(self, model: Any, requests: Iterator[Encoded], room: int) -> None:
        self.tree = TokenTree()
        self.prompts: list[Path] = []
        # For each prompt and candidate, the nodes with the token that should follow each.
        self.candidates: list[list[list[tuple[int, int]]]] = []
        for request in requests:
            prompt = self.tree.extend([], request.prompt)
            self.prompts.append(prompt)
            self.candidates.append([self._steps(prompt, ids) for ids in request.candidates])
            if len(self.tree) >= room:
                break
        self.reader = Reader(model, self.tree)
        # A completion that follows a candidate needs no further pass.
        self.likeliest: dict[int, int] = {}
        # The nodes from this one on were written or guessed since the last pass.
        self.read = len(self.tree)

    def _steps(self, prompt: Path, ids: list[int]) -> list[tuple[int, int]]:
        nodes = self.tree.extend(prompt, ids)[len(prompt) - 1 :]
        steps = [(node, self.tree.ids[child]) for node, child in pairwise(nodes)]
        return [*steps, (nodes[-1], _LINE_END)]

    def answer(self, rules: Rules) -> list[Answer]:
        logprobs = self._logprobs(rules.line_ends)
        written = self.reader.write_on(
            self.prompts, self._greedy, lambda _, ids: rules.is_over(ids), guesses=True
        )
        return [
            Answer(ids, tuple(sum(logprobs[step] for step in steps) for steps in candidates))
            for ids, candidates in zip(written, self.candidates, strict=True)
        ]

    def _logprobs(self, line_ends: list[int]) -> dict[tuple[int, int], float]:
        wanted: dict[int, set[int]] = defaultdict(set)
        for node, token in (step for one in self.candidates for steps in one for step in steps):
            wanted[node].add(token)
        logprobs: dict[tuple[int, int], float] = {}
        for nodes, logits in self.reader.logits(list(wanted)):
            self.likeliest.update(zip(nodes, logits.argmax(-1).tolist(), strict=True))
            steps = [(row, token) for row, node in enumerate(nodes) for token in wanted[node]]
            rows, tokens = torch.tensor(steps, device=logits.device).T
            all_logprobs = logits.log_softmax(-1)
            line_end = all_logprobs[:, line_ends].logsumexp(-1)
            values = torch.where(tokens == _LINE_END, line_end[rows], all_logprobs[rows, tokens])
            for (row, token), value in zip(steps, values.tolist(), strict=True):
                logprobs[nodes[row], token] = value
        return logprobs

    def _greedy(self, paths: dict[int, Path]) -> dict[int, int]:
        """The rows that need no pass go on first, so that every pass serves all that are left."""
        tips = {row: path[-1] for row, path in paths.items()}
        if self.likeliest.keys().isdisjoint(tips.values()):
            unknown = sorted({*tips.values(), *range(self.read, len(self.tree))})
            for nodes, logits in self.reader.logits(unknown):
                self.likeliest.update(zip(nodes, logits.argmax(-1).tolist(), strict=True))
            self.read = len(self.tree)
        return {row: self.likeliest[tip] for row, tip in tips.items() if tip in self.likeliest}
