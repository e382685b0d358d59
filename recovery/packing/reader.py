"""A model that reads a growing token tree, computing each node once."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from recovery.packing.decoder import Decoder, can_decode
from recovery.packing.head import head_logits
from recovery.packing.layout import Memory, as_tensor
from recovery.packing.tree import Path, TokenTree

# A CPU is fastest while a pass's activations stay in its cache; a GPU wants much work at once.
_PASS_TOKENS = {"cpu": 1024, "cuda": 16384}
_MOST_LOGITS = {"cpu": 2**23, "cuda": 2**27}
# A CPU takes about as long to fetch the weights as to apply them to this many rows.
_IDLE_ROWS = {"cpu": 48, "cuda": 0}
_LONGEST_GUESS = 6


class Reader:
    """Needs `torch.no_grad`. Logits are computed only for the nodes that are asked about."""

    def __init__(self, model: Any, tree: TokenTree) -> None:
        self.tree = tree
        self.model, self.backbone = model, model.base_model
        self.device = model.device
        self.rows_at_once = max(1, _MOST_LOGITS[self.device.type] // model.config.vocab_size)
        self.memory = Memory(room=len(tree) + len(tree) // 8)
        self.decoder: Decoder | None = None

    def logits(self, nodes: Sequence[int]) -> Iterator[tuple[Sequence[int], torch.Tensor]]:
        """The nodes, some at a time, each lot with its next-token logits in fp32."""
        decoder = self.decoder
        if decoder and self.memory.tables and (tips := self.tree.take_tips(decoder.most_rows)):
            hidden = decoder.advance(tips, self.tree.ids[-len(tips) :])
            self.hidden = self.memory.write("hidden", tips[0][-1], hidden)
        for packing in self.tree.take_passes(_PASS_TOKENS[self.device.type], self.memory):
            hidden = self.backbone(**packing.inputs(self.device)).last_hidden_state[0]
            self.hidden = self.memory.write("hidden", packing.first, hidden)
        for start in range(0, len(nodes), self.rows_at_once):
            some = nodes[start : start + self.rows_at_once]
            yield some, head_logits(self.model, self.hidden[as_tensor(some, self.device)])

    def write_on(
        self,
        prompts: Sequence[Path],
        choose: Callable[[dict[int, Path]], dict[int, int]],
        is_over: Callable[[int, list[int]], object],
        *,
        guesses: bool = False,
    ) -> list[list[int]]:
        """The ids after each prompt.

        `choose` maps the unfinished rows' paths to the next ids of some of them. With `guesses`, a
        pass that has room also computes what may follow, which spares passes if it does follow.
        """
        if "static_decoding" in self.backbone.gpu_paths and can_decode(self.model):
            longest = max(map(len, prompts), default=0)
            self.decoder = Decoder(self.backbone, self.memory, len(prompts), longest)
        # A guess may lie past the context, which only a fixed rotation takes without harm.
        guesses = guesses and can_decode(self.model) and not self.decoder
        spare = _IDLE_ROWS[self.device.type] if guesses else 0
        written: list[list[int]] = [[] for _ in prompts]
        paths = dict(enumerate(prompts))
        while paths:
            chosen = choose(paths)
            for row, token in chosen.items():
                written[row].append(token)
                if is_over(row, written[row]):
                    del paths[row]
            for row in sorted(paths.keys() & chosen.keys()):
                room = min(_LONGEST_GUESS, spare // len(paths))
                paths[row] = self._extend(paths[row], chosen[row], room)
        return written

    def _extend(self, path: Path, token: int, room: int) -> Path:
        ids = [token]
        if room and not self.tree.has(path, token):
            ids += _as_before([*(self.tree.ids[node] for node in path), token], room)
        return self.tree.extend(path, ids)[: len(path) + 1]


def _as_before(ids: list[int], count: int) -> list[int]:
    """What last followed the same ending. Long answers, such as sorted lists, copy their prompt."""
    for size in (3, 2):
        for end in range(len(ids) - 1, size - 1, -1):
            if ids[end - size : end] == ids[-size:]:
                return ids[end : end + count]
    return []
