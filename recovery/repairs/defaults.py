"""The recipe that `repair` writes for itself. docs/repair.md has the measurements behind it."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import regex

from data_gen.base.errors import InputError
from data_gen.packs.labels import pack_of_label
from recovery.compute.devices import on_gpu, visible_gpus
from recovery.models.context import context_tokens
from recovery.models.files import CONFIG, read_config
from recovery.recipe.repair import RepairRecipe, budget_root
from recovery.steps.copying import Repeats
from recovery.tokens.vocabulary import Vocabulary

# Arithmetic needs about so many tokens, and language takes all that it can get.
_SFT_TOKENS = 20_000
# The rates were chosen on a model of this width. Adam's best rate falls with the width.
_MEASURED_WIDTH = 576
_REPLAY_SHARE = 0.3
_COPYING_SHARE, _COPYING_TABLE_RATE = 0.15, 1e-3
# A smaller budget might not buy one request to copy a passage, which cannot be cut short.
_LEAST_FOR_COPYING = 10_000
_LEAST_BYTES = 100
_ADAPTER_GAIN = 10
# A language gets so many parts of the text, and not one, if its tokens grew or fell by so much.
_CHANGED_SHARE, _LEAST_CHANGE = 4, 0.1


def default_recipe(
    model: Path, texts: Mapping[str, str], budget_tokens: int, *, is_extended: bool, is_chat: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the sections that every repair has, and those of each step that may be a phase.

    `model` is the swapped model's folder, and `texts` has a path for each label.
    """
    width = read_config(model / CONFIG).get("hidden_size", _MEASURED_WIDTH)
    rate_factor = min(1, _MEASURED_WIDTH / width)
    root = budget_root(budget_tokens)
    sft_share = round(min(0.5, max(0.1, _SFT_TOKENS / budget_tokens)), 2)
    context = context_tokens(model)
    can_copy = budget_tokens >= _LEAST_FOR_COPYING and _copied_bytes(context) >= _LEAST_BYTES
    # A chat model must quote its questions, and a base model is not measured on that.
    copying = {"copying": _COPYING_SHARE} if is_chat and can_copy else {}
    text_share = round(0.95 - sft_share - sum(copying.values()), 2)
    # A passage must fit into the context even if each of its bytes takes a token.
    passage_bytes = max(_LEAST_BYTES, min(max(500, root), 1000, context - 24))

    packs = filter(None, map(pack_of_label, texts))

    def rate(measured: float) -> float:
        return float(f"{measured * rate_factor:.1g}")

    on_text = {"learning_rates": [rate(1e-4 if is_extended else 2e-4)]}
    shared = {
        "corpus": {
            "sources": {label: {"path": path, "share": 1} for label, path in texts.items()},
            "held_out_bytes": min(200_000, max(10 * passage_bytes, budget_tokens // 10)),
        },
        "problems": {
            "formats": list(dict.fromkeys(["symbolic", "english", *packs])),
            "chat": is_chat,
        },
        "probe": {
            "items": min(1000, max(20, root // 4)),
            "shots": 2,
            "completion_bytes": 40,
        },
        "posttraining": {
            "budget_tokens": budget_tokens,
            "validation_items": min(400, max(8, root // 10)),
            "passage_bytes": passage_bytes,
        },
        "repair": {
            "phases": {"frequencies": 0.05, "text": text_share, **copying, "sft": sft_share},
            "reply_prompts": min(400, max(8, root // 8)),
            # A reply must fit into the context too, after its prompt.
            "reply_characters": max(20, min(root, 2000, context // 8)),
        },
        "compute": {
            "precision": "bf16" if on_gpu() else "fp32",
            "engine": "transformers",
            "posttraining_processes": max(1, len(visible_gpus())),
            "micro_batch_tokens": 8192 if on_gpu() else 2048,
        },
    }
    steps = {
        "text": on_text,
        "distillation": on_text,
        "copying": {"learning_rates": [rate(5e-5)]},
        "sft": {
            "learning_rates": [rate(5e-5)],
            "shots": 1,
            "stem_share": 0,
            "replay_share": 0.25,
        },
    }
    return shared, steps


def further_defaults(
    recipe: RepairRecipe, model: Path, swapped: Vocabulary, original: Vocabulary
) -> dict[str, Any]:
    """Return the defaults that depend on what the user has set, by their dotted keys."""
    passage_bytes = recipe.posttraining.passage_bytes
    if "copying" in recipe.cure.steps:
        passage_bytes = min(passage_bytes, max(_LEAST_BYTES, _copied_bytes(context_tokens(model))))
    shaping = {"digits", "decimals", "list_length", "largest", "negative_share", "file"}
    return {
        "posttraining.passage_bytes": passage_bytes,
        "repair.chooses_difficulty": not shaping & recipe.problems.model_fields_set,
        "repair.replay_share": _REPLAY_SHARE if recipe.problems.chat else 0,
        **_shares(recipe, swapped, original),
        **_adapter_rates(recipe),
    }


def _copied_bytes(context: int) -> int:
    """Return the longest passage that fits into the context twice, with the request to copy it."""
    return (context - 24 - Repeats().row_bytes(0)) // 2


def _shares(recipe: RepairRecipe, swapped: Vocabulary, original: Vocabulary) -> dict[str, int]:
    """A language whose tokens have changed must be learnt anew, and any other only be kept."""
    reading, shares = recipe.reading(0), {}
    for name, source in reading.sources.items():
        if source.path:
            sample = [text[:1000] for text in islice(reading.documents(name), 50)]
            new, old = (sum(map(len, one.encode_batch(sample))) for one in (swapped, original))
            if abs(new - old) > _LEAST_CHANGE * old:
                shares[f"corpus.sources.{name}.share"] = _CHANGED_SHARE
    return shares


def _adapter_rates(recipe: RepairRecipe) -> dict[str, Any]:
    """An adapter needs a higher rate than full weights do. The tables are full weights still."""
    if not (lora := recipe.posttraining.lora):
        return {}
    found: dict[str, Any] = {}
    for name in ("text", "distillation", "copying", "sft"):
        # SFT has only one rate, which would then be that of the tables too.
        if not (phase := getattr(recipe, name)) or (name == "sft" and lora.train_embeddings):
            continue
        rates = phase.learning_rates
        found[f"{name}.learning_rates"] = [float(f"{_ADAPTER_GAIN * one:.3g}") for one in rates]
        if lora.train_embeddings and "table_learning_rate" not in phase.sweep:
            found[f"{name}.table_learning_rate"] = min(rates)
    return found


def keeps_most_tokens(swapped: Vocabulary, original: Vocabulary) -> bool:
    """Tell whether most of the swapped model's tokens are the original's, as after `extend`."""
    own, old = (set(one.token_bytes) for one in (swapped, original))
    return len(own & old) > len(own) / 2


def table_rates(recipe: RepairRecipe, *, is_extended: bool) -> dict[str, float]:
    """Return overrides for the rate of the tables, where they train and it is not swept.

    An extended model's old rows are right, and a full rate on text would spoil them, so they get a
    tenth unless only they train. Copying is short, and must move the new rows apart.
    """
    lora, found = recipe.posttraining.lora, {}
    if lora and not lora.train_embeddings:
        return {}
    for name in ("text", "distillation", "copying"):
        if not (phase := getattr(recipe, name)) or "table_learning_rate" in phase.sweep:
            continue
        layers = phase.sweep.get("trained_layers", [phase.trained_layers])
        if name == "copying":
            found[f"{name}.table_learning_rate"] = _COPYING_TABLE_RATE
        elif is_extended and 0 not in layers:
            found[f"{name}.table_learning_rate"] = float(f"{min(phase.learning_rates) / 10:.3g}")
    return found


def labelled_paths(given: Mapping[str, object], flag: str) -> dict[str, str]:
    """Return each text's path by a plain name. A text without a label is named after its file."""
    found: dict[str, str] = {}
    for label, path in given.items():
        name = Path(label).name.partition(".")[0] if label == str(path) else label
        # The `\w` of `re` lacks vowel signs.
        name = regex.sub(r"[^\w -]", "", name) or "text"
        if found.setdefault(name, str(path)) != str(path):
            raise InputError(f"{flag}: two texts would be named {name}. Write LABEL=PATH for each.")
    return found
