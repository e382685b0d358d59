"""What makes a model a chat model: its template, and stopping where the template ends a turn."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from data_gen.base.errors import InputError
from recovery.models import files
from recovery.models.contents import template_files
from recovery.tokens.special_tokens import configured_ids, declared_id

DEFAULT = "default"
# A template may call special tokens by these names, with `_token` after them.
_VARIABLES = ("bos", "eos", "pad", "unk")


@dataclass(frozen=True)
class Chat:
    # Each template has a name. Most models have only `DEFAULT`.
    templates: Mapping[str, str]
    # These ids end generation, and stand in the model's own order.
    stops: tuple[int, ...]
    # This holds the id behind each of `_VARIABLES` that the tokenizer names.
    variables: Mapping[str, int]

    def spells(self, token: str) -> bool:
        return any(token in template for template in self.templates.values())

    def uses(self, variable: str) -> bool:
        return any(re.search(rf"\b{variable}_token\b", one) for one in self.templates.values())

    @property
    def saved(self) -> str | list[dict[str, str]]:
        return as_saved(self.templates)


def as_saved(templates: Mapping[str, str]) -> str | list[dict[str, str]]:
    """Return the value for tokenizer_config.json, where transformers 4 and 5 and vLLM all look."""
    if templates.keys() == {DEFAULT}:
        return templates[DEFAULT]
    return [{"name": name, "template": text} for name, text in templates.items()]


def read_chat(
    backend: Tokenizer, configs: Mapping[str, dict[str, Any]], origin: Path
) -> Chat | None:
    """Return None for a base model, which may well have a template that it was never trained on."""
    if not (templates := _read_templates(configs.get(files.TOKENIZER_CONFIG, {}), origin)):
        return None
    named = {name: declared_id(backend, configs, name) for name in _VARIABLES}
    variables = {name: i for name, i in named.items() if i is not None}
    added = backend.get_added_tokens_decoder()
    own = [i for i in configured_ids(configs, "eos") if i in added]
    # Serving programs stop at the tokenizer's EOS as well as at the model's.
    stops = tuple(dict.fromkeys(i for i in (*own, variables.get("eos")) if i is not None))
    chat = Chat(templates, stops, variables)
    # A base model's tokenizer may name a turn's end as EOS, so the model's own stops decide.
    deciding = own or stops
    spells_stop = any(chat.spells(added[i].content) for i in deciding if i in added)
    ends_with_eos = chat.uses("eos") and named["eos"] in deciding
    return chat if spells_stop or ends_with_eos else None


def templates_in(folder: Path) -> dict[str, str]:
    return _read_templates(files.read_config(folder / files.TOKENIZER_CONFIG), folder)


def _read_templates(settings: dict[str, Any], origin: Path) -> dict[str, str]:
    """As in transformers, files of their own win over tokenizer_config.json."""
    try:
        if found := template_files(origin):
            names = [DEFAULT if one.name == files.CHAT_TEMPLATE else one.stem for one in found]
            texts = [one.read_text(encoding="utf-8-sig") for one in found]
            return dict(zip(names, texts, strict=True))
        given = settings.get("chat_template") or {}
        if isinstance(given, list):
            given = {one["name"]: one["template"] for one in given}
        templates = {DEFAULT: given} if isinstance(given, str) else dict(given)
        if all(isinstance(text, str) for text in templates.values()):
            return templates
    except (KeyError, TypeError, ValueError, OSError):
        pass
    raise InputError(
        f"{origin}: its chat template is neither UTF-8 text nor a list of named templates. Fetch "
        "the files again."
    )
