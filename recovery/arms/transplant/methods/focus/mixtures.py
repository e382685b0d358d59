"""Training fastText on the text, and weighing the shared tokens by their likeness to a new one."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch.nn.functional import normalize

from data_gen.base.errors import InputError
from recovery.arms.transplant.rows import BLOCK_ROWS, Mixture
from recovery.tokens.vocabulary import Vocabulary

FEWEST_OCCURRENCES = 10
# gensim ignores the end of a very long sentence.
_SENTENCE_TOKENS = 1000
_BUCKETS_A_TOKEN = 16
_DOCUMENTS_AT_ONCE = 64


def read_sentences(documents: Iterable[str], target: Vocabulary, room: int) -> list[np.ndarray]:
    """Return up to `room` of the text's target ids, without BOS, in runs that gensim can take."""
    found: list[np.ndarray] = []
    remaining = iter(documents)
    first = 0 if target.bos_id is None else 1
    while room and (batch := list(islice(remaining, _DOCUMENTS_AT_ONCE))):
        for encoded in target.encode_batch(batch):
            ids = np.array(encoded[first : first + room], dtype=np.int32)
            found += [ids[i : i + _SENTENCE_TOKENS] for i in range(0, len(ids), _SENTENCE_TOKENS)]
            room -= len(ids)
    return found


def find_mixtures(
    sentences: list[np.ndarray],
    target: Vocabulary,
    new_ids: list[int],
    shared_ids: dict[int, int],
    seed: int,
) -> dict[int, Mixture]:
    """Return a mixture for each new token that is common enough, with its heaviest part first."""
    if not new_ids:
        return {}
    counts = np.zeros(target.size, dtype=np.int64)
    for sentence in sentences:
        np.add.at(counts, sentence, 1)
    anchors = [i for i in shared_ids if counts[i] >= FEWEST_OCCURRENCES]
    common = [i for i in new_ids if counts[i] >= FEWEST_OCCURRENCES]
    if not anchors or not common:
        raise InputError(
            f"The text for focus has {counts.sum():,} tokens, and no "
            f"{'new' if anchors else 'shared'} token occurs {FEWEST_OCCURRENCES} times in it. "
            "Give more text in the new tokenizer's language, or use fvt."
        )
    vectors = train_vectors(sentences, target, seed)  # [target ids, vector size]
    anchor_vectors = normalize(vectors[anchors])
    source_ids = torch.tensor([shared_ids[i] for i in anchors])
    found = {}
    for block in torch.tensor(common).split(BLOCK_ROWS):
        shares = sparsemax(normalize(vectors[block]) @ anchor_vectors.T)  # [block, anchors]
        for token, own in zip(block.tolist(), shares, strict=True):
            used = own.nonzero().flatten()
            weights, order = own[used].sort(descending=True, stable=True)
            found[token] = Mixture(source_ids[used[order]].tolist(), weights.tolist())
    return found


def sparsemax(scores: torch.Tensor) -> torch.Tensor:
    """Return each row's nearest point among the probability distributions."""
    ranked = torch.from_numpy(np.sort(scores.numpy())).flip(1).double()  # [rows, columns]
    # Each would be the threshold if the support ended at its rank. The true one is the largest.
    thresholds = (ranked.cumsum(1) - 1) / torch.arange(1, scores.shape[1] + 1)
    return (scores - thresholds.amax(1, keepdim=True)).clamp(min=0).float()


def train_vectors(sentences: list[np.ndarray], target: Vocabulary, seed: int) -> torch.Tensor:
    """Return a fastText vector for each target id. A token that is too rare gets zeros."""
    from gensim.models import FastText

    names = [target.name_of(i) for i in range(target.size)]
    # Files come one after another, and the last would otherwise have the last word.
    shuffled = random.Random(seed).sample(sentences, len(sentences))
    trained = FastText(
        _SpelledSentences(shuffled, names),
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
class _SpelledSentences:
    """gensim passes over its sentences several times, and takes n-grams from their spelling."""

    sentences: list[np.ndarray]
    names: list[str]

    def __iter__(self) -> Iterator[list[str]]:
        return ([self.names[i] for i in sentence.tolist()] for sentence in self.sentences)
