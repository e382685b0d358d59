"""Writing a tokenizer so that plain `AutoTokenizer` gives its ids, beside any model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from data_gen.base.files import write_atomically
from recovery.models import files
from recovery.models.contents import template_files
from recovery.models.families import family_of
from recovery.tokens.chat import Chat
from recovery.tokens.special_tokens import DOCUMENT_END, Roles, write_roles

# Beside some configs AutoTokenizer respects tokenizer_class only when there is an auto_map, whose
# module it then imports only under trust_remote_code=True.
_MODULE = "tokenization_plain"
_MODULE_TEXT = '''"""Reads tokenizer.json as it is. Imported only under trust_remote_code=True."""

from transformers import {0}


class PlainTokenizer({0}):
    pass
'''

# transformers 5 calls it TokenizersBackend, and knows this name too.
PORTABLE_CLASS = "PreTrainedTokenizerFast"

_SAMPLES = (
    "Ala ma 12 ż\nA: 5",
    " 12",
    "  It's 1 234,5 − 1,234.5 = 0\n\n\tZażółć gęślą jaźń; e\u0301 😀 ",
    "",
)


def transformers_settings(backend: Tokenizer, roles: Roles) -> dict[str, Any]:
    """Return the keys of tokenizer_config.json that name special tokens and keep text whole."""
    ids = {"bos": roles.bos, "eos": roles.eos, "pad": roles.pad, "unk": roles.unk}
    return {
        **{f"{role}_token": backend.id_to_token(i) for role, i in ids.items() if i is not None},
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }


def save_tokenizer(backend: Tokenizer, roles: Roles, chat: Chat | None, folder: Path) -> None:
    """Write the tokenizer beside any model in `folder`, and check that it loads the same."""
    kind = files.read_config(folder / files.CONFIG).get("model_type")
    write_tokenizer(backend, roles, chat, folder, "TokenizersBackend")
    if not family_of(kind).keeps_tokenizer:
        insist_on_class(folder, "TokenizersBackend")
    check_reload(backend, roles, chat, folder)


def write_tokenizer(
    backend: Tokenizer, roles: Roles, chat: Chat | None, folder: Path, class_name: str
) -> None:
    """Write the tokenizer's files, and its special ids into any model's configs in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    # transformers would lay these, from an earlier tokenizer, over the new one.
    stale = [folder / files.SPECIAL_TOKENS, folder / files.ADDED_TOKENS, *template_files(folder)]
    for path in stale:
        path.unlink(missing_ok=True)
    settings = {"tokenizer_class": class_name, **transformers_settings(backend, roles)}
    if chat:
        settings |= {f"{name}_token": backend.id_to_token(i) for name, i in chat.variables.items()}
        settings |= {DOCUMENT_END: backend.id_to_token(roles.eos), "chat_template": chat.saved}
        if not (folder / files.GENERATION_CONFIG).is_file():
            # No other file holds several stops.
            files.write_config(folder / files.GENERATION_CONFIG, {})
    write_atomically(folder / files.TOKENIZER, backend.to_str())
    files.write_config(folder / files.TOKENIZER_CONFIG, settings)
    write_roles(roles, folder, chat.stops if chat else ())


def keeps_class(folder: Path) -> bool:
    """Say whether AutoTokenizer reads the folder's tokenizer.json as it is."""
    from transformers import AutoTokenizer, TokenizersBackend

    loaded = AutoTokenizer.from_pretrained(str(folder), trust_remote_code=False)
    return type(loaded) is TokenizersBackend


def insist_on_class(folder: Path, class_name: str) -> None:
    """Add the `auto_map` entry that stops AutoTokenizer from choosing a class by the model."""
    write_atomically(folder / f"{_MODULE}.py", _MODULE_TEXT.format(class_name))
    settings = files.read_config(folder / files.TOKENIZER_CONFIG)
    settings["auto_map"] = {"AutoTokenizer": [None, f"{_MODULE}.PlainTokenizer"]}
    files.write_config(folder / files.TOKENIZER_CONFIG, settings)


def check_reload(
    backend: Tokenizer, roles: Roles, chat: Chat | None, folder: Path, texts: Sequence[str] = ()
) -> None:
    """Load the folder as its users will, and compare: on some hard samples, and on `texts`."""
    from transformers import AutoTokenizer

    reloaded = AutoTokenizer.from_pretrained(str(folder), trust_remote_code=False)
    texts = (*_SAMPLES, *texts)
    ends = {"eos": roles.eos, "pad": roles.pad} | dict(chat.variables if chat else {})
    pairs = {
        **{repr(text): (backend.encode(text).ids, reloaded.encode(text)) for text in texts},
        "its size": (backend.get_vocab_size(), len(reloaded)),
        "EOS and pad": ((ends["eos"], ends["pad"]), (reloaded.eos_token_id, reloaded.pad_token_id)),
    }
    for what, (ours, theirs) in pairs.items():
        if ours != theirs:
            raise RuntimeError(
                f"AutoTokenizer reads {folder} as {type(reloaded).__name__} and gives {theirs} for "
                f"{what}, not {ours}. Install the transformers version in constraints.txt."
            )
