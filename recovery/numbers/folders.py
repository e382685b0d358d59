"""Building a number model, and its folder: a plain transformers model with two more files."""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

from data_gen.base.errors import InputError
from data_gen.base.files import give_usual_mode, read_json, write_json
from data_gen.base.format_version import refuse_newer
from data_gen.base.validation import validate
from evals.run_folder import upgrade
from recovery.compute.devices import device
from recovery.numbers.alphabets import Alphabet, ArmTokens, Bytes, TraceTokens
from recovery.numbers.encodings import ENCODINGS, extra_tokens, make_encoding
from recovery.numbers.model import NumberModel
from recovery.numbers.settings import Backbone, Description
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.models import load_model
from recovery.training.saving import stored_weights

DESCRIPTION = "encoding.json"
_WEIGHTS = "encoding.safetensors"


def from_scratch(description: Description, shape: Backbone) -> NumberModel:
    """Build an untrained model with torch's present random state."""
    alphabet = _own_alphabet(description)
    # Arcee is Llama with an ungated feed-forward layer, as the published calculator has.
    config = transformers.ArceeConfig(
        vocab_size=alphabet.size + extra_tokens(description),
        hidden_size=shape.width,
        intermediate_size=4 * shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.heads,
        attention_bias=True,
        mlp_bias=True,
        tie_word_embeddings=False,
        bos_token_id=alphabet.start[0],
        eos_token_id=alphabet.end[0],
    )
    backbone = transformers.ArceeForCausalLM(config)
    # The rows are made as large as the features, and as the state that a loop adds them to.
    table = torch.nn.init.normal_(backbone.get_input_embeddings().weight)
    if ENCODINGS[description.name].adds_features:
        # A random vector of full size would drown a few features, and training would stall.
        torch.nn.init.zeros_(table[alphabet.size :])
    return _assemble(backbone, alphabet, description)


def grafted(arm: Path, description: Description) -> tuple[NumberModel, Description]:
    """Put an encoding beside an arm's own tokens, and return it with the arm's `scale` noted."""
    backbone = load_model(arm)
    rows = backbone.get_input_embeddings().weight  # [rows, width]
    alphabet = ArmTokens(Vocabulary.load(arm), len(rows))
    scale = float(rows[: alphabet.vocabulary.size].detach().square().mean().sqrt())
    description = description.model_copy(update={"scale": scale, "beside": True})
    return _assemble(backbone, alphabet, description), description


def save(
    model: NumberModel, description: Description, folder: Path, *, rounded: bool = False
) -> None:
    """Write the model, with its backbone in bf16 if `rounded`. The model itself is not changed."""
    transformers.logging.disable_progress_bar()
    backbone = model.backbone
    state = stored_weights(backbone, backbone.state_dict(), torch.bfloat16) if rounded else None
    backbone.save_pretrained(folder, state_dict=state)
    save_file(model.encoding.state_dict(), folder / _WEIGHTS)
    give_usual_mode(folder)
    if isinstance(model.encoding.alphabet, ArmTokens):
        model.encoding.alphabet.vocabulary.save(folder)
    write_json(folder / DESCRIPTION, description.model_dump(mode="json"))


def describe(folder: Path) -> Description:
    if not (folder / DESCRIPTION).is_file():
        raise InputError(
            f"{folder} has no {DESCRIPTION}. Give a model that `recovery numbers train` wrote, "
            "such as runs/calculator/calculator/model."
        )
    saved = read_json(folder / DESCRIPTION)
    refuse_newer(saved, folder / DESCRIPTION)
    return validate(Description, upgrade.number_model(saved), str(folder / DESCRIPTION))


def load(folder: Path) -> NumberModel:
    description, backbone = describe(folder), load_model(folder)
    if description.scale is None:
        alphabet = _own_alphabet(description)
    else:
        rows = backbone.config.vocab_size - extra_tokens(description)
        alphabet = ArmTokens(Vocabulary.load(folder), rows)
    model = _assemble(backbone, alphabet, description)
    model.encoding.load_state_dict(load_file(folder / _WEIGHTS))
    return model.eval()


def _own_alphabet(description: Description) -> Alphabet:
    return TraceTokens() if description.name == "calculator" else Bytes()


def _assemble(backbone: Any, alphabet: Alphabet, description: Description) -> NumberModel:
    encoding = make_encoding(description, alphabet, backbone.config.hidden_size)
    return NumberModel(backbone, encoding, description.loops).to(device())
