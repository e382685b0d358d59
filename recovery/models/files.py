"""The files of a Hugging Face model folder, read without building anything."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from data_gen.base.errors import InputError
from data_gen.base.files import write_atomically

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
TOKENIZER = "tokenizer.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
CHAT_TEMPLATE = "chat_template.jinja"
MORE_CHAT_TEMPLATES = "additional_chat_templates"
CARD = "README.md"
LICENCES = ("LICEN[SC]E*", "NOTICE*", "USE_POLICY*")
TRANSPLANT = "transplant.json"
SPECIAL_TOKENS = "special_tokens_map.json"
ADDED_TOKENS = "added_tokens.json"
SENTENCEPIECE = "tokenizer.model"
VOCAB_AND_MERGES = ("vocab.json", "merges.txt")
WEIGHTS = "model.safetensors"
WEIGHTS_INDEX = "model.safetensors.index.json"
# An adapted model has the hash of the model beneath it, and a folder with PEFT's two files.
BENEATH, ADAPTER = "beneath.json", "adapter"
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def read_config(path: Path) -> dict[str, Any]:
    """Return the file's object, or an empty one where there is no such file."""
    if not path.is_file():
        return {}
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, OSError) as error:
        raise InputError(f"{path} cannot be read as JSON ({error}). Fetch it again.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object. Fetch it again.")
    return content


def as_config(values: dict[str, Any]) -> Any:
    """Return the config that transformers makes of a config.json's object."""
    from transformers import AutoConfig

    def decode(entry: dict[str, Any]) -> Any:
        return float(entry["__float__"]) if "__float__" in entry else entry

    # transformers writes infinity as such an object, and may change the values that it is given.
    return AutoConfig.for_model(**json.loads(json.dumps(values), object_hook=decode))


def write_config(path: Path, content: dict[str, Any]) -> None:
    """Replace the file and never write through it, since it may be a link into the hub's cache."""
    write_atomically(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def indexed_tensors(folder: Path) -> dict[str, str]:
    """Return the shard that the index names for each tensor."""
    index = folder / WEIGHTS_INDEX
    shards = read_config(index).get("weight_map")
    if not shards or not isinstance(shards, dict):
        raise InputError(f"{index} has no weight_map. Fetch it again.")
    for shard in shards.values():
        if not isinstance(shard, str) or Path(shard).name != shard:
            raise InputError(f"{index} names the shard {shard!r}, which must lie beside it.")
    return shards


def weight_shards(folder: Path) -> list[Path]:
    """Return the safetensors files that transformers would load."""
    if (folder / WEIGHTS).is_file():
        return [folder / WEIGHTS]
    if (folder / WEIGHTS_INDEX).is_file():
        return [folder / shard for shard in sorted(set(indexed_tensors(folder).values()))]
    return []


def tensor_shards(folder: Path) -> dict[str, Path]:
    """Return the shard in which each tensor lies, once every shard has proved whole."""
    found = {}
    for shard in weight_shards(folder):
        try:
            with safe_open(shard, framework="numpy") as tensors:
                found.update(dict.fromkeys(tensors.keys(), shard))
        except (SafetensorError, OSError) as error:
            raise InputError(f"{shard} is missing or damaged ({error}). Fetch it again.") from None
    if found and not (folder / WEIGHTS).is_file():
        for name, shard_name in indexed_tensors(folder).items():
            if name not in found:
                raise InputError(f"{folder / shard_name} lacks the tensor {name}. Fetch it again.")
    return found


def tensor_shapes(folder: Path) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for shard in weight_shards(folder):
        with safe_open(shard, framework="numpy") as tensors:
            names = tensors.keys()
            shapes |= {name: tuple(tensors.get_slice(name).get_shape()) for name in names}
    return shapes
