"""A BPE tokenizer's tokens and merges while they are changed. A token that stays keeps its id."""

import json
from collections.abc import Collection, Iterable

from recovery.arms.extension.pruning import Merge
from recovery.tokens.token_bytes import fallback_ids, is_byte_level, model_tokens
from recovery.tokens.vocabulary import Vocabulary


class Draft:
    """It starts as the source, and `vocabulary` builds the tokenizer that it has become."""

    def __init__(self, source: Vocabulary) -> None:
        self.source, self.spec = source, json.loads(source.backend.to_str())
        self.is_byte_level = is_byte_level(self.spec)
        self.ids = {token: i for i, token in model_tokens(self.spec).items()}
        self.merges: list[Merge] = list(map(tuple, self.spec["model"]["merges"]))
        # These stand for themselves, and no merge may make or use them.
        self.fixed = {token["content"] for token in self.spec["added_tokens"]}
        self.fixed |= {source.name_of(i) for i in fallback_ids(self.spec).values()}
        for token in self.spec["added_tokens"]:
            # The library numbers any other added token after the vocabulary. Among bytes written
            # as letters, `é` would stand for another text, so such a word does move there.
            if token["special"] or token["content"].isascii() or not self.is_byte_level:
                self.ids.setdefault(token["content"], token["id"])
        self._free = sorted(set(range(source.size)) - set(self.ids.values()), reverse=True)
        self._end = source.size
        self.added: list[str] = []

    def remove(self, tokens: Collection[str]) -> None:
        self._free = sorted([*self._free, *map(self.ids.pop, tokens)], reverse=True)
        self.merges = [(a, b) for a, b in self.merges if a + b not in tokens]

    def add(self, token: str) -> None:
        """Give a new token the lowest free id."""
        if token in self.ids:
            return
        if self._free:
            self.ids[token] = self._free.pop()
        else:
            self.ids[token] = self._end
            self._end += 1
        self.added.append(token)

    def join_all_halves(self, old_words: Iterable[str]) -> None:
        """Add a merge for each way to cut a token in two where a new token takes part.

        SentencePiece, and so llama.cpp, joins any two neighbours that spell a token.
        """
        new, mergeable = set(self.added), self.ids.keys() - self.fixed
        for token in (*old_words, *self.added):
            for cut in range(1, len(token)):
                left, right = token[:cut], token[cut:]
                if {left, right} <= mergeable and not new.isdisjoint((token, left, right)):
                    self.merges.append((left, right))

    def vocabulary(self) -> Vocabulary:
        """Build the tokenizer. Where more was removed than added, the ids close up."""
        vocab = {token: i for i, token in enumerate(sorted(self.ids, key=self.ids.__getitem__))}
        added = self.spec["added_tokens"]
        moved = (token["content"] for token in added if token["content"] not in vocab)
        ids = vocab | {name: i for i, name in enumerate(moved, len(vocab))}
        changes = {
            "model": self.spec["model"] | {"vocab": vocab, "merges": self.merges},
            "added_tokens": [token | {"id": ids[token["content"]]} for token in added],
        }
        return self.source.rebuilt(self.spec | changes)
