"""A tokenizer with exactly the ids of its tokenizer.json.

`AutoTokenizer` picks a class by the model's config, and that class may rebuild the tokenizer by its
own rules: beside a Qwen2 config, a SentencePiece tokenizer silently loses its spaces. So every part
of a study reads and writes tokenizers through `Vocabulary`.
"""

import copy
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from tokenizers import Tokenizer

from data_gen.base.errors import InputError
from data_gen.base.files import PathText
from recovery.tokens import reader, writer
from recovery.tokens.chat import Chat
from recovery.tokens.decoder import right_decoder
from recovery.tokens.special_tokens import Roles
from recovery.tokens.spelling import check_spelling, misdecoded
from recovery.tokens.token_bytes import (
    Spec,
    fallback_ids,
    find_pieces,
    read_token_bytes,
    without_prefix_space,
)


class Vocabulary:
    """A tokenizer with the roles of its special tokens, and with its chat if it has one.

    Text that spells a special token is ordinary text. Nothing is truncated or padded.
    """

    def __init__(self, backend: Tokenizer, roles: Roles, chat: Chat | None, origin: Path) -> None:
        backend.encode_special_tokens = True
        self.backend = backend
        self.roles = roles
        self.chat = chat
        self.origin = origin
        self.bos_id: int | None = roles.bos if roles.prepends_bos else None
        self.eos_id: int = roles.eos
        self.pad_id: int = roles.pad

    @classmethod
    def load(cls, folder: PathText, *, checks_spelling: bool = True) -> Self:
        """Read a model's or a tokenizer's folder, or a lone tokenizer.json."""
        try:
            loaded = cls(*reader.read_tokenizer(Path(folder)), Path(folder))
            if checks_spelling:
                check_spelling(loaded.backend, loaded.decode, loaded.origin)
            loaded._mend_decoder()
        except BaseException as error:
            # The library's panics are no Exception, and their class cannot be imported.
            if type(error).__name__ != "PanicException":
                raise
            raise InputError(
                f"{folder} makes the tokenizers library fail on plain text ({error}). A Replace "
                "normalizer whose pattern matches no character is a known cause."
            ) from None
        return loaded

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle through `__init__`, since the backend forgets `encode_special_tokens`."""
        return type(self), (self.backend, self.roles, self.chat, self.origin)

    def rebuilt(self, spec: Spec) -> Self:
        """Return the tokenizer of an edited `spec`, in which special tokens may have other ids."""
        backend = Tokenizer.from_str(json.dumps(spec))

        def moved(old: int | None) -> Any:
            return None if old is None else backend.token_to_id(self.name_of(old))

        kinds = ("bos", "eos", "pad", "unk")
        roles = replace(self.roles, **{kind: moved(getattr(self.roles, kind)) for kind in kinds})
        backend.post_processor = reader.bos_only(backend, roles)
        chat = self.chat and Chat(
            self.chat.templates,
            tuple(map(moved, self.chat.stops)),
            {name: moved(i) for name, i in self.chat.variables.items()},
        )
        changed = type(self)(backend, roles, chat, self.origin)
        changed._mend_decoder()
        return changed

    def _mend_decoder(self) -> None:
        """Replace a wrong decoder. A right one stays as it is, so that the saved files do too."""
        if misdecoded(self.backend, self.decode):
            self.backend.decoder = right_decoder(
                self.backend, self._spec, self.token_bytes, adds_space=self.prefix_space != "never"
            )

    def with_bos(self, token: int) -> Self:
        """Return the same tokenizer, which puts this special token before every text."""
        roles = replace(self.roles, bos=token, prepends_bos=True)
        backend = Tokenizer.from_str(self.backend.to_str())
        backend.post_processor = reader.bos_only(backend, roles)
        return type(self)(backend, roles, self.chat, self.origin)

    def is_same(self, other: "Vocabulary") -> bool:
        """Say whether every id has the same bytes and the same role in both."""
        kept = ("token_bytes", "special_tokens", "roles")
        return all(getattr(self, key) == getattr(other, key) for key in kept)

    def with_chat(self, chat: Chat | None) -> Self:
        changed = copy.copy(self)
        changed.chat = chat
        return changed

    @property
    def size(self) -> int:
        """Return one more than the largest id."""
        return len(self.token_bytes)

    @cached_property
    def special_tokens(self) -> dict[int, str]:
        added = self.backend.get_added_tokens_decoder()
        return {i: token.content for i, token in sorted(added.items()) if token.special}

    @cached_property
    def token_bytes(self) -> list[bytes | None]:
        """Return the bytes that each id stands for, or None for a special token or a gap."""
        return read_token_bytes(self._spec, frozenset(self.special_tokens))

    @cached_property
    def byte_twins(self) -> dict[int, int]:
        """Map each token that is never produced to the one with the same bytes that is.

        `<0x31>` repeats `1`, and an added word can take the place of an ordinary token.
        """
        fallback = set(fallback_ids(self._spec).values())
        added = self.backend.get_added_tokens_decoder()
        alike = defaultdict(list)
        for i, spelling in enumerate(self.token_bytes):
            # A token for whole words only leaves the rest to the ordinary one.
            if spelling and not (i in added and added[i].single_word):
                alike[spelling].append(i)
        repeated = {spelling: ids for spelling, ids in alike.items() if len(ids) > 1}
        twins: dict[int, int] = {}
        for ids, made in zip(repeated.values(), self.pieces(list(repeated)), strict=True):
            # An ordinary token wins over a fallback byte, and an added word over both.
            used = max(ids, key=lambda i: (i not in fallback, i in added, [i] == made))
            twins |= {i: used for i in ids if i != used}
        return dict(sorted(twins.items()))

    @property
    def prefix_space(self) -> Literal["never", "always", "unless there is one"]:
        bare, spaced = (self.decode(self.encode(text)) for text in ("1", " 1"))
        if not bare.startswith(" "):
            return "never"
        return "always" if spaced.startswith("  ") else "unless there is one"

    def name_of(self, token: int) -> str:
        """Return the token as tokenizer.json writes it. An id without one has an empty name."""
        return self.backend.id_to_token(token) or ""

    def id_of(self, name: str) -> int:
        if (token := self.backend.token_to_id(name)) is None:
            raise KeyError(name)
        return token

    def encode(self, text: str) -> list[int]:
        """Return the text's ids, after BOS where the tokenizer prepends it. EOS is never added."""
        return self.backend.encode(text).ids

    def encode_batch(self, texts: Iterable[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self.backend.encode_batch_fast(list(texts))]

    def encode_rendered(self, text: str) -> list[int]:
        """Encode what a chat template wrote. Special tokens are read as such, without a new BOS."""
        return self._reading_specials.encode(text, add_special_tokens=False).ids

    @cached_property
    def _reading_specials(self) -> Tokenizer:
        return Tokenizer.from_str(self.backend.to_str())

    @cached_property
    def mid_text(self) -> Tokenizer:
        """Return a backend that neither adds nor removes space at the ends of a text."""
        return without_prefix_space(self.backend, self._spec)

    def decode(self, ids: Iterable[int]) -> str:
        """Return the tokens' bytes as text, with any leading space. Ids without bytes give none."""
        table = self.token_bytes
        joined = b"".join(table[i] or b"" for i in ids if 0 <= i < len(table))
        return joined.decode(errors="replace")

    def pieces(self, spellings: Sequence[bytes], *, exact: bool = True) -> list[list[int]]:
        """Return the ids that spell each of the `spellings`, without BOS or a prefix space.

        A spelling that cannot be wholly written gets no ids. Without `exact`, the normalizer may
        change the bytes as it would any text.
        """
        unk_id = reader.unknown_id(self._spec, self.backend)
        return find_pieces(
            self.mid_text, self._spec, spellings, unk_id, self.token_bytes if exact else None
        )

    def check_writes(self, text: str) -> None:
        """Refuse a tokenizer that loses or changes part of the text, but for a prefix space."""
        written = self.decode(self.encode(text))
        if written not in (text, f" {text}"):
            raise InputError(
                f"{self.origin} turns {text!r} into {written!r}. Use a tokenizer that keeps every "
                "character, such as one with byte fallback."
            )

    def for_transformers(self) -> Any:
        """Return a transformers tokenizer with the ids of `encode`, as TRL's `processing_class`."""
        from transformers import TokenizersBackend

        settings = writer.transformers_settings(self.backend, self.roles)
        return TokenizersBackend(
            tokenizer_object=self.backend, split_special_tokens=True, **settings
        )

    def save(self, folder: PathText) -> None:
        """Write the tokenizer, and its special ids into the configs of a model already there."""
        writer.save_tokenizer(self.backend, self.roles, self.chat, Path(folder))

    @cached_property
    def _spec(self) -> Spec:
        spec = json.loads(self.backend.to_str())
        spec["model"].pop("merges", None)  # They are large, and only the backend reads them.
        return spec
