"""Cutting the sources' documents into steps that each hold the shares."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from tokenizers import Tokenizer

from data_gen.base.errors import InputError
from data_gen.corpus.documents import Bookmark, shuffled
from data_gen.corpus.pieces import count_tokens, longest_piece
from data_gen.corpus.shards import Piece
from data_gen.corpus.sources import blaming

# Batches start small and double, so a small corpus counts little text that it will not use.
_FIRST_BATCH_CHARACTERS = 20_000
_BATCH_CHARACTERS = 2_000_000
# Longer documents are never encoded whole, which would take a hundred times their size in memory.
_COUNTED_CHARACTERS = 200_000


class Cursor(NamedTuple):
    """How far a source has been used: the last document touched, and how much of it."""

    bookmark: Bookmark = Bookmark()
    characters: int = 0
    tokens: int = 0
    documents: int = 0


@dataclass(slots=True)
class _Document:
    text: str
    bookmark: Bookmark
    start: int = 0
    # The count includes the document's end. It is None once that is cut, or if it is long.
    tokens: int | None = None


class _Portion(NamedTuple):
    """What a source would give: where each waiting document's piece ends, and the tokens in all."""

    ends: list[int]
    tokens: int


class Feed:
    """One source's counted documents. A cut document goes on in the source's next portion."""

    def __init__(
        self,
        name: str,
        documents: Iterator[tuple[str, Bookmark]],
        tokenizer: Tokenizer,
        cursor: Cursor,
        needed_tokens: int,
    ) -> None:
        self.name, self.cursor = name, cursor
        self._documents, self._tokenizer = documents, tokenizer
        self._needed_tokens = needed_tokens
        self._batch_characters = _FIRST_BATCH_CHARACTERS
        self._waiting: list[_Document] = []
        if cursor.characters:
            with blaming(f"Corpus source `{name}`"):
                text, bookmark = next(documents)
            if cursor.characters < len(text):
                self._waiting.append(_Document(text, bookmark, cursor.characters))

    def _load(self, found_tokens: int) -> None:
        batch, characters = [], 0
        with blaming(f"Corpus source `{self.name}`"):
            for text, bookmark in self._documents:
                batch.append(_Document(text, bookmark))
                characters += len(text) + 100
                if characters >= self._batch_characters:
                    break
            if not batch:
                raise InputError(
                    f"It ran out after {self.cursor.tokens + found_tokens:,} of the "
                    f"{self._needed_tokens:,} base tokens that its share needs, and text is never "
                    "repeated. Give it more text, or lower its `share` or the number of steps."
                )
        self._batch_characters = min(2 * self._batch_characters, _BATCH_CHARACTERS)
        short = [document for document in batch if len(document.text) <= _COUNTED_CHARACTERS]
        counts = count_tokens(self._tokenizer, [document.text for document in short])
        for document, count in zip(short, counts, strict=True):
            document.tokens = count + 1
        self._waiting.extend(batch)

    def offer(self, room: int) -> _Portion:
        """Return the next text, as near `room` tokens as a cut allows without passing it."""
        ends: list[int] = []
        total = 0
        while total < room:
            if len(ends) == len(self._waiting):
                self._load(total)
            document = self._waiting[len(ends)]
            if document.tokens is not None and document.tokens <= room - total:
                end, tokens = len(document.text), document.tokens
            else:
                end, tokens = longest_piece(
                    self._tokenizer, document.text, document.start, room - total
                )
            if end > document.start:
                ends.append(end)
                total += tokens
            if end < len(document.text):
                break
        return _Portion(ends, total)

    def take(self, portion: _Portion) -> list[Piece]:
        """Return the pieces of a portion that was offered, and move the cursor past them."""
        pieces = []
        documents = self.cursor.documents
        for document, end in zip(self._waiting, portion.ends, strict=False):
            finished = end == len(document.text)
            pieces.append(Piece(document.text[document.start : end], self.name, finished))
            if document.start == 0:
                documents += 1
            if not finished:
                document.start, document.tokens = end, None
        if pieces:
            del self._waiting[: sum(piece.ends_document for piece in pieces)]
            tokens = self.cursor.tokens + portion.tokens
            self.cursor = Cursor(document.bookmark, end, tokens, documents)
        return pieces


def next_step(
    feeds: Mapping[str, Feed], shares: Mapping[str, Fraction], total_tokens: int, seed: int
) -> list[Piece]:
    """Return the pieces that bring the corpus to `total_tokens`, and each source to its share.

    Aiming at running totals carries every remainder into the next step.
    """
    owed = {name: shares[name] * total_tokens - feed.cursor.tokens for name, feed in feeds.items()}
    room = int(sum(owed.values()))
    order = sorted(feeds, key=lambda name: (owed[name], name))
    portions = {}
    for name in order:
        asked = room if name == order[-1] else min(room, round(owed[name]))
        portions[name] = feeds[name].offer(asked)
        room -= portions[name].tokens
    # The last source could not be cut there, inside a character for one. Another may be able to.
    for name in reversed(order[:-1]):
        if room == 0:
            break
        longer = feeds[name].offer(portions[name].tokens + room)
        room -= longer.tokens - portions[name].tokens
        portions[name] = longer
    pieces = [piece for name in order for piece in feeds[name].take(portions[name])]
    # Unfinished pieces go last, where they run into as little other text as can be.
    return sorted(shuffled(pieces, seed, total_tokens), key=lambda piece: not piece.ends_document)
