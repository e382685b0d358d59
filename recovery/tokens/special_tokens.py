"""Which tokens begin, end and pad a document, from files that often disagree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from data_gen.base.errors import InputError
from recovery.models import files

_USUAL_NAMES = {
    "bos": ("<s>", "<|begin_of_text|>", "<bos>", "[BOS]"),
    "eos": ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]"),
    "pad": ("<pad>", "<|pad|>", "[PAD]"),
    "unk": ("<unk>", "[UNK]"),
}
# These are often named as EOS, though a base model never saw one end a document.
_TURN_ENDS = ("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_turn>", "<|end|>")

# We add this key to a chat model's tokenizer_config.json, whose eos_token ends a turn.
DOCUMENT_END = "document_end"


@dataclass(frozen=True)
class Roles:
    """The id in each role. A tokenizer may have a BOS and yet never prepend it."""

    bos: int | None
    eos: int
    pad: int
    unk: int | None
    prepends_bos: bool


def read_roles(
    backend: Tokenizer, unk_id: int | None, configs: dict[str, dict[str, Any]], origin: Path
) -> Roles:
    """Find the token in each role. `configs` holds the JSON files beside the tokenizer, by name."""
    declared = partial(declared_id, backend, configs)
    special = {i for i, token in backend.get_added_tokens_decoder().items() if token.special}
    special |= {i for role in _USUAL_NAMES if (i := declared(role)) is not None}

    def usual(role: str) -> list[int]:
        return [i for name in _USUAL_NAMES[role] if (i := backend.token_to_id(name)) in special]

    def configured(role: str) -> list[int]:
        """Pass over the id of an ordinary token, which is left over from another tokenizer."""
        return [i for i in configured_ids(configs, role) if i in special]

    def first(*candidates: int | None) -> int | None:
        return next((i for i in candidates if i is not None), None)

    # A model's config may list several ends, or keep a default id that has another role here.
    others = {declared("bos"), declared("pad"), declared("unk"), unk_id} - {declared("eos")}
    ends = [
        *(i for i in configured("eos") if i in usual("eos")),
        *(i for i in configured("eos") if i not in others),
        declared("eos"),
        *usual("eos"),
    ]
    turn_ends = {backend.token_to_id(name) for name in _TURN_ENDS}
    written = configs.get(files.TOKENIZER_CONFIG, {}).get(DOCUMENT_END)
    known = backend.token_to_id(written) if isinstance(written, str) else None
    eos = first(known, *(i for i in ends if i not in turn_ends), *ends)
    if eos is None:
        raise InputError(
            f"{origin} has no token that ends a document. Name one of its tokens as eos_token in "
            "a tokenizer_config.json beside its tokenizer.json."
        )
    prepended = _prepended(backend, origin)
    pad = first(declared("pad"), *usual("pad"))
    return Roles(
        bos=first(prepended, declared("bos"), *configured("bos"), *usual("bos")),
        eos=eos,
        pad=eos if pad is None else pad,
        unk=first(unk_id, declared("unk")),
        prepends_bos=prepended is not None,
    )


def declared_id(backend: Tokenizer, configs: Mapping[str, dict[str, Any]], role: str) -> int | None:
    """Return the token that the tokenizer's own settings name for the role."""
    named = configs.get(files.SPECIAL_TOKENS, {}) | configs.get(files.TOKENIZER_CONFIG, {})
    token = named.get(f"{role}_token")
    token = token.get("content") if isinstance(token, dict) else token
    return backend.token_to_id(token) if isinstance(token, str) else None


def configured_ids(configs: Mapping[str, dict[str, Any]], role: str) -> list[int]:
    """Return the ids that the model's settings give the role."""
    ids: list[object] = []
    for name in (files.CONFIG, files.GENERATION_CONFIG):
        value = configs.get(name, {}).get(f"{role}_token_id")
        ids += value if isinstance(value, list) else [value]
    return [i for i in ids if isinstance(i, int)]


def _prepended(backend: Tokenizer, origin: Path) -> int | None:
    """Return the token that the tokenizer's own post-processor puts before a text, if any."""
    encoding = backend.encode("a 1")
    before = []
    for token_id, added in zip(encoding.ids, encoding.special_tokens_mask, strict=True):
        if not added:
            break
        before.append(token_id)
    if len(before) > 1 or any(backend.id_to_token(i) is None for i in before):
        raise InputError(
            f"{origin} puts the ids {before} before every text. Edit its post_processor to "
            "prepend one token of its vocabulary, or none."
        )
    if before and (name := encoding.tokens[0]) != backend.id_to_token(before[0]):
        raise InputError(
            f"{origin} puts {name!r} before every text, but under the id {before[0]}, which is "
            f"that of {backend.id_to_token(before[0])!r}. Correct the id in its post_processor."
        )
    return before[0] if before else None


def write_roles(roles: Roles, folder: Path, stops: Sequence[int] = ()) -> None:
    """Rewrite the special ids in whichever of the model's two configs the folder has."""
    for name in (files.CONFIG, files.GENERATION_CONFIG):
        if not (folder / name).is_file():
            continue
        config = files.read_config(folder / name)
        ids: dict[str, int | list[int] | None] = {
            "bos_token_id": roles.bos,
            "eos_token_id": roles.eos,
            "pad_token_id": roles.pad,
        }
        if stops:
            # Not every family's config.json takes a list.
            is_list = len(stops) > 1 and name == files.GENERATION_CONFIG
            ids["eos_token_id"] = list(stops) if is_list else stops[0]
        # A pad id in config.json freezes that embedding row, so EOS is not newly made one.
        is_end = roles.pad in (roles.eos, *stops)
        if name == files.CONFIG and is_end and config.get("pad_token_id") is None:
            ids["pad_token_id"] = None
        files.write_config(folder / name, config | ids)
