"""FOCUS: a new token's row is a mixture of the shared tokens that occur in like contexts.

From Dobler and de Melo (2023), with the fastText settings of their package, deepfocus. Departures:
tokens are shared by their bytes; a token too rare for a vector gets FVT's row and not a random one;
and fastText is gensim's, on one thread so that it is repeatable, with fewer n-gram buckets.
"""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch.nn.functional import normalize

from data_gen.base.errors import InputError
from recovery.arms.transplant.methods import BLOCK_ROWS, Fvt, SourceRows, weighted_sums
from recovery.arms.transplant.routes import Route, anchor_ids
from recovery.arms.transplant.settings import TransplantSettings
from recovery.tokens.vocabulary import Vocabulary

# fastText runs on one thread, so a whole pretraining corpus would take hours.
MOST_TOKENS = 50_000_000
FEWEST_OCCURRENCES = 10
# gensim ignores the end of a very long sentence.
_SENTENCE_TOKENS = 1000
_BUCKETS_A_TOKEN = 16


class Focus(Fvt):
    def __init__(
        self,
        source: Vocabulary,
        target: Vocabulary,
        settings: TransplantSettings,
        documents: Iterable[str],
    ) -> None:
        super().__init__(source, target, settings)
        self.sentences = _sentences(documents, target)
        self.weights: dict[int, torch.Tensor] = {}
        if sum(map(len, self.sentences)) >= MOST_TOKENS:
            self.warnings.append(f"FOCUS read only the first {MOST_TOKENS:,} tokens of its text.")

    def routes(self, target_ids: list[int]) -> list[Route]:
        found = dict(zip(target_ids, super().routes(target_ids), strict=True))
        counts = np.zeros(self.target.size, dtype=np.int64)
        for sentence in self.sentences:
            np.add.at(counts, sentence, 1)
        shared = anchor_ids(self.source, self.target, self.settings)
        anchors, new = (
            [i for i in ids if counts[i] >= FEWEST_OCCURRENCES] for ids in (shared, found)
        )
        if not found:
            return []
        if not anchors or not new:
            raise InputError(
                f"The text for focus has {counts.sum():,} tokens, and no "
                f"{'new' if anchors else 'shared'} token occurs {FEWEST_OCCURRENCES} times in it. "
                "Give more text in the new tokenizer's language, or use fvt."
            )
        vectors = train_vectors(self.sentences, self.target, self.settings.seed)
        in_source, atoms = torch.tensor([shared[i] for i in anchors]), normalize(vectors[anchors])
        for ids in torch.tensor(new).split(BLOCK_ROWS):
            mixtures = sparsemax(normalize(vectors[ids]) @ atoms.T)
            for i, mixture in zip(ids.tolist(), mixtures, strict=True):
                used = mixture.nonzero().flatten()
                self.weights[i], order = mixture[used].sort(descending=True, stable=True)
                found[i] = Route("focus", tuple(in_source[used[order]].tolist()))
        return list(found.values())

    def rows(self, table: SourceRows, routes: dict[int, Route]) -> torch.Tensor:
        rows = super().rows(table, routes)
        if mixed := [i for i in routes if i in self.weights]:
            weights = torch.cat([self.weights[i] for i in mixed])
            places = torch.tensor([i in self.weights for i in routes])
            rows[places] = weighted_sums(table, [routes[i].source_ids for i in mixed], weights)
        return rows


def sparsemax(scores: torch.Tensor) -> torch.Tensor:
    """Each row's nearest point among the probability distributions."""
    ranked = torch.from_numpy(np.sort(scores.numpy())).flip(1).double()
    # The threshold that would hold if the support ended at each rank. The true one is the largest.
    thresholds = (ranked.cumsum(1) - 1) / torch.arange(1, scores.shape[1] + 1)
    return (scores - thresholds.amax(1, keepdim=True)).clamp(min=0).float()


def train_vectors(sentences: list[np.ndarray], target: Vocabulary, seed: int) -> torch.Tensor:
    """A fastText vector for each target id; zeros where the token is too rare."""
    from gensim.models import FastText

    names = [target.backend.id_to_token(i) or "" for i in range(target.size)]
    # Files come one after another, and the last would otherwise have the last word.
    shuffled = random.Random(seed).sample(sentences, len(sentences))
    trained = FastText(
        _Spelled(shuffled, names),
        vector_size=100,
        epochs=3,
        min_count=FEWEST_OCCURRENCES,
        negative=10,
        alpha=0.05,
        sample=1e-4,
        bucket=_BUCKETS_A_TOKEN * target.size,
        workers=1,
        seed=seed % 2**32,
    ).wv
    ids = [i for i, name in enumerate(names) if name in trained.key_to_index]
    vectors = torch.zeros(target.size, trained.vector_size)
    vectors[ids] = torch.from_numpy(trained[[names[i] for i in ids]])
    return vectors


@dataclass
class _Spelled:
    """gensim passes over its sentences several times, and takes n-grams from their spelling."""

    sentences: list[np.ndarray]
    names: list[str]

    def __iter__(self) -> Iterator[list[str]]:
        return ([self.names[i] for i in sentence.tolist()] for sentence in self.sentences)


def _sentences(documents: Iterable[str], target: Vocabulary) -> list[np.ndarray]:
    found: list[np.ndarray] = []
    room, remaining = MOST_TOKENS, iter(documents)
    first = int(target.bos_id is not None)
    while room and (batch := list(islice(remaining, 64))):
        for encoded in target.encode_batch(batch):
            ids = np.array(encoded[first : first + room], dtype=np.int32)
            found += [ids[i : i + _SENTENCE_TOKENS] for i in range(0, len(ids), _SENTENCE_TOKENS)]
            room -= len(ids)
    return found
