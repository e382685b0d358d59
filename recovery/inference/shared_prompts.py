"""The probe's fast path. Prompts, candidates and completions form one tree, computed once.

The plain path reads a prompt once for each candidate, and again for the completion. Here the
candidates branch off the prompt. A greedy completion mostly follows one of them, and as long as it
does, its logits are known already and it needs no pass.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import torch

from recovery.inference.batches import batch_tokens, token_values
from recovery.inference.plain_prompts import Answer, Encoded, Rules
from recovery.packing.reader import Reader
from recovery.packing.tree import Path, TokenTree

# This stands for all the tokens that may follow a whole answer.
_LINE_END = -1

# A prediction is a node, and the token that should follow it.
Prediction = tuple[int, int]


def answer_together(
    model: Any, requests: Sequence[Encoded], rules: Rules
) -> Iterator[tuple[int, Answer]]:
    """Yield each request's number and its answer. A batch that runs out of memory is halved."""
    # In this order, prompts that begin alike meet in one batch.
    waiting = sorted(range(len(requests)), key=lambda number: requests[number].prompt)
    room = batch_tokens(model.device.type, token_values(model.config) * model.dtype.itemsize)
    while waiting:
        batch = _Batch(model, (requests[number] for number in waiting), room)
        nodes, count = len(batch.tree), len(batch.prompts)
        try:
            answers = batch.answer(rules)
        except RuntimeError as error:
            if count == 1 or not _is_out_of_memory(error):
                raise
            room = min(room, nodes) // 2
            continue
        yield from zip(waiting[:count], answers, strict=True)
        waiting = waiting[count:]


def _is_out_of_memory(error: RuntimeError) -> bool:
    # The CPU's allocator has no error class of its own.
    return isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)


class _Batch:
    """It takes requests into one tree, until that has `room` nodes or more."""

    def __init__(self, model: Any, requests: Iterator[Encoded], room: int) -> None:
        self.tree = TokenTree()
        self.prompts: list[Path] = []
        self.candidates: list[list[list[Prediction]]] = []  # [prompts, candidates, tokens + 1]
        for request in requests:
            prompt = self.tree.extend([], request.prompt)
            self.prompts.append(prompt)
            self.candidates.append([self._branch(prompt, ids) for ids in request.candidates])
            if len(self.tree) >= room:
                break
        self.reader = Reader(model, self.tree, self.prompts)
        # This has the likeliest next token of every node whose logits have been computed.
        self.likeliest: dict[int, int] = {}
        # The nodes from this one on were written or guessed since the last pass.
        self.first_unread = len(self.tree)

    def _branch(self, prompt: Path, candidate: list[int]) -> list[Prediction]:
        """Add a candidate to the tree, and return the predictions that make up its score."""
        nodes = self.tree.extend(prompt, candidate)[len(prompt) - 1 :]
        within = [(node, self.tree.ids[child]) for node, child in pairwise(nodes)]
        return [*within, (nodes[-1], _LINE_END)]

    def answer(self, rules: Rules) -> list[Answer]:
        logprobs = self._logprobs(rules.line_ends)
        written = self.reader.write_on(
            self.prompts, self._greedy, lambda _, ids: rules.is_over(ids), guesses=True
        )
        answers = []
        for ids, candidates in zip(written, self.candidates, strict=True):
            scores = (sum(logprobs[one] for one in predictions) for predictions in candidates)
            answers.append(Answer(ids, tuple(scores)))
        return answers

    def _logprobs(self, line_ends: list[int]) -> dict[Prediction, float]:
        wanted: dict[int, set[int]] = defaultdict(set)
        for predictions in chain.from_iterable(self.candidates):
            for node, token in predictions:
                wanted[node].add(token)
        found: dict[Prediction, float] = {}
        for nodes, logits in self.reader.logits(list(wanted)):
            self._note_likeliest(nodes, logits)
            pairs = [(row, token) for row, node in enumerate(nodes) for token in wanted[node]]
            rows, tokens = torch.tensor(pairs, device=logits.device).T  # [pairs] each
            logprobs = logits.log_softmax(-1)  # [nodes, vocabulary]
            line_end = logprobs[:, line_ends].logsumexp(-1)  # [nodes]
            values = torch.where(tokens == _LINE_END, line_end[rows], logprobs[rows, tokens])
            for (row, token), value in zip(pairs, values.tolist(), strict=True):
                found[nodes[row], token] = value
        return found

    def _greedy(self, paths: dict[int, Path]) -> dict[int, int]:
        """Let the rows that need no pass go on first, so that a pass serves all that are left."""
        tips = {row: path[-1] for row, path in paths.items()}
        if self.likeliest.keys().isdisjoint(tips.values()):
            unknown = sorted({*tips.values(), *range(self.first_unread, len(self.tree))})
            for nodes, logits in self.reader.logits(unknown):
                self._note_likeliest(nodes, logits)
            self.first_unread = len(self.tree)
        return {row: self.likeliest[tip] for row, tip in tips.items() if tip in self.likeliest}

    def _note_likeliest(self, nodes: Sequence[int], logits: torch.Tensor) -> None:
        self.likeliest.update(zip(nodes, logits.argmax(-1).tolist(), strict=True))
