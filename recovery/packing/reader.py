"""A model that reads a growing token tree, computing each node once.

It takes the place of transformers' cache and of `generate`. Those keep a padded row for each
sequence, while here sequences share the keys and values of their common beginning, and one that has
ended costs nothing more. Its guesses are prompt lookup decoding, with the tree as the verifier: a
guessed node is used only if the model goes on to choose its token.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, takewhile
from typing import Any

import torch

from recovery.packing.decoder import Decoder, can_decode
from recovery.packing.head import head_logits
from recovery.packing.layout import Memory, Packing, as_tensor
from recovery.packing.tree import Path, TokenTree

# A CPU is fastest while a pass's activations stay in its cache; a GPU wants much work at once.
_PASS_TOKENS = {"cpu": 1024, "cuda": 16384}
_MOST_LOGITS = {"cpu": 2**23, "cuda": 2**27}
# A CPU takes about as long to fetch the weights as to apply them to this many rows.
_IDLE_ROWS = {"cpu": 48, "cuda": 0}
_LONGEST_GUESS = 6
# A guess needs an earlier place that matches so many of the last tokens. The first is tried first.
_MATCH_LENGTHS = (3, 2)
# The memory keeps each node's last hidden state under this name.
_HIDDEN = "hidden"


class Reader:
    """It computes logits only for the nodes that are asked about. Use it under `torch.no_grad`."""

    def __init__(self, model: Any, tree: TokenTree, prompts: Sequence[Path] = ()) -> None:
        """Nothing may be asked about a node before the first end of a prompt on its path."""
        self.tree, self.unasked = tree, _within(prompts)
        self.model, self.backbone = model, model.base_model
        self.device = model.device
        self.nodes_at_once = max(1, _MOST_LOGITS[self.device.type] // model.config.vocab_size)
        self.memory = Memory(room=len(tree) + len(tree) // 8)
        self.decoder: Decoder | None = None

    def logits(self, nodes: Sequence[int]) -> Iterator[tuple[Sequence[int], torch.Tensor]]:
        """Yield the nodes some at a time, each lot with its next-token logits in fp32."""
        self._read_new_nodes()
        for start in range(0, len(nodes), self.nodes_at_once):
            some = nodes[start : start + self.nodes_at_once]
            hidden = self.memory.tables[_HIDDEN][as_tensor(some, self.device)]  # [some, width]
            yield some, head_logits(self.model, hidden)  # [some, vocabulary]

    def _read_new_nodes(self) -> None:
        # The decoder writes into tables that a packed pass has made.
        decoder = self.decoder if self.memory.tables else None
        if decoder and (tips := self.tree.take_tips(decoder.most_rows)):
            hidden = decoder.advance(tips, self.tree.ids[-len(tips) :])  # [tips, width]
            self.memory.write(_HIDDEN, tips[0][-1], hidden)
        for packing in self.tree.take_passes(_PASS_TOKENS[self.device.type], self.memory):
            self.memory.write(_HIDDEN, packing.first, self._states(packing))

    def _states(self, packing: Packing) -> torch.Tensor:  # [tokens, width]
        count = len(packing.ids)
        asked = [place for place in range(count) if packing.first + place not in self.unasked]
        packing.scored = asked if len(asked) < count else None
        hidden = self.backbone(**packing.inputs(self.device)).last_hidden_state[0]
        if packing.scored is None:
            return hidden
        # A state that was not computed must not pass for a real one.
        states = hidden.new_full((count, hidden.shape[1]), torch.nan)
        return states.index_copy_(0, as_tensor(asked, self.device), hidden)

    def write_on(
        self,
        prompts: Sequence[Path],
        choose: Callable[[dict[int, Path]], dict[int, int]],
        is_over: Callable[[int, list[int]], object],
        *,
        guesses: bool = False,
    ) -> list[list[int]]:
        """Return the ids that are written after each prompt. A row is a prompt's number.

        `choose` takes the paths of the unfinished rows, and gives the next ids of some of them.
        `is_over` takes a row and its ids so far. With `guesses`, a pass that has room also computes
        what may follow, which spares passes if it does follow.
        """
        if "static_decoding" in self.backbone.gpu_paths and can_decode(self.model):
            longest = max(map(len, prompts), default=0)
            self.decoder = Decoder(self.backbone, self.memory, len(prompts), longest)
        # A guess may lie past the context, which only a fixed rotation takes without harm.
        may_guess = guesses and can_decode(self.model) and not self.decoder
        idle_rows = _IDLE_ROWS[self.device.type] if may_guess else 0
        written: list[list[int]] = [[] for _ in prompts]
        paths = dict(enumerate(prompts))
        while paths:
            chosen = choose(paths)
            for row, token in chosen.items():
                written[row].append(token)
                if is_over(row, written[row]):
                    del paths[row]
            for row in sorted(paths.keys() & chosen.keys()):
                guess_tokens = min(_LONGEST_GUESS, idle_rows // len(paths))
                paths[row] = self._extend(paths[row], chosen[row], guess_tokens)
        return written

    def _extend(self, path: Path, token: int, guess_tokens: int) -> Path:
        """Return the path with one more token. A guess after it goes only into the tree."""
        guess = []
        if guess_tokens and not self.tree.has(path, token):
            so_far = [*(self.tree.ids[node] for node in path), token]
            guess = _guess(so_far, guess_tokens)
        return self.tree.extend(path, [token, *guess])[: len(path) + 1]


def _within(prompts: Sequence[Path]) -> set[int]:
    """Return the nodes before a prompt's end. A prompt may end within another, and go on there."""
    ends = {path[-1]: path for path in prompts}
    before = (takewhile(lambda node: node not in ends, path) for path in ends.values())
    return set(chain.from_iterable(before))


def _guess(ids: list[int], count: int) -> list[int]:
    """Return what last followed the same ending, since answers such as lists copy their prompt."""
    for length in _MATCH_LENGTHS:
        for end in range(len(ids) - 1, length - 1, -1):
            if ids[end - length : end] == ids[-length:]:
                return ids[end : end + count]
    return []
