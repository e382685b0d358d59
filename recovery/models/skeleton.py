"""A model on the meta device, which knows its tensors without holding any."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from data_gen.base.errors import InputError
from recovery.models import files

Shapes = Mapping[str, tuple[int, ...]]

# So many more rows keep a vocabulary a multiple of whatever it was padded to.
_MORE_ROWS = 1024
# These keys rescale the logits in ways that TRL's fused head does not know.
_UNKNOWN_HEADS = ("logits_soft_cap", "output_logit_soft_cap", "dim_model_base")


class Skeleton:
    def __init__(self, config: dict[str, Any]) -> None:
        import torch
        from transformers import AutoModelForCausalLM

        self._values = config
        try:
            self.config = files.as_config(config)
            with torch.device("meta"):
                # A config may name an attention kernel, which would be fetched and run.
                self.model = AutoModelForCausalLM.from_config(
                    self.config, attn_implementation="eager", trust_remote_code=False
                )
        except Exception as error:  # Each family checks its config in its own way.
            raise InputError(
                f"transformers cannot build a {config.get('model_type')} from its config.json: "
                f"{' '.join(str(error).split())[:300]}"
            ) from None
        self._tensors = self.model.state_dict(keep_vars=True)

    @cached_property
    def embeddings(self) -> str:
        return self._name(self.model.get_input_embeddings())

    @cached_property
    def head(self) -> str:
        return self._name(self.model.get_output_embeddings() or self.model.get_input_embeddings())

    @property
    def is_tied(self) -> bool:
        return self._tensors[self.embeddings] is self._tensors[self.head]

    def _name(self, module: Any) -> str:
        return next(f"{name}.weight" for name, one in self.model.named_modules() if one is module)

    @cached_property
    def tables(self) -> list[str]:
        """Return the names of the tensors that grow with the vocabulary."""
        grown = Skeleton(self._values | {"vocab_size": self.config.vocab_size + _MORE_ROWS})
        return [n for n, one in self._tensors.items() if one.shape != grown._tensors[n].shape]

    def stored_tables(self, stored: Shapes) -> dict[str, str]:
        """Return each table's name in the model, by its name in the files."""
        names = [*self.tables, f"{self.head.removesuffix('weight')}bias"]
        found = {one: name for name in names for one in self._spellings(name)}
        found = {one: name for one, name in found.items() if one in stored}
        # transformers renames some tensors as it loads them. Those are known by their shape.
        for name in (name for name in self.tables if name not in found.values()):
            shape = tuple(self._tensors[name].shape)
            alike = [n for n in self._renamed(stored) if stored[n] == shape and n not in found]
            if len(alike) == 1:
                found[alike[0]] = name
        return found

    def missing(self, stored: Shapes) -> list[str]:
        """Return what transformers would fill at random. A tied table may have either name."""
        held = {id(self._tensors[name]) for name in self._tensors if self._is_in(name, stored)}
        absent = {n: one for n, one in self.model.named_parameters() if id(one) not in held}
        # Experts are stored one by one, and joined as they load.
        renamed = sum(math.prod(stored[name]) for name in self._renamed(stored))
        return list(absent) if sum(one.numel() for one in absent.values()) > renamed else []

    def _is_in(self, name: str, stored: Shapes) -> bool:
        return any(one in stored for one in self._spellings(name))

    def _renamed(self, stored: Shapes) -> list[str]:
        known = {one for name in self._tensors for one in self._spellings(name)}
        return [name for name in stored if name not in known]

    def _spellings(self, name: str) -> list[str]:
        """Return a tensor's names in files. A backbone saved without its head lacks the prefix."""
        return list(dict.fromkeys([name, name.removeprefix(f"{self.model.base_model_prefix}.")]))

    def transplant_obstacles(self) -> Iterator[str]:
        """Yield a reason for each other thing in the model that depends on token ids."""
        import torch

        if self.config.sub_configs.keys() & {"text_config", "vision_config", "audio_config"}:
            yield "it has parts beside its language model. Save the text model alone"
            return
        if not hasattr(self.config, "vocab_size") or self.embeddings not in self.tables:
            yield "vocab_size does not give the size of its embeddings"
            return
        for name in self.tables:
            table = self._tensors[name]
            if len(table) != self.config.vocab_size or not table.is_floating_point():
                yield f"{name} depends on the vocabulary, and is no table of one row a token"
        # A config may have a second vocabulary, such as that of embeddings for each layer.
        keys = self.config.to_dict().keys() - {"vocab_size", "type_vocab_size"}
        sizes = [getattr(self.config, key) for key in keys if "vocab" in key]
        for name, module in self.model.named_modules():
            is_other = (
                isinstance(module, torch.nn.Embedding) and f"{name}.weight" not in self.tables
            )
            if is_other and (module.padding_idx is not None or module.num_embeddings in sizes):
                yield f"{name} depends on token ids too, and is not one of its tables"

    def training_obstacles(self) -> Iterator[str]:
        """Yield each reason why TRL cannot put the backbone's output straight into the head."""
        backbone, head = self.model.base_model, self.model.get_output_embeddings()
        if backbone is self.model or head is None:
            yield "its backbone cannot be run without its head"
            return
        inside = {id(one) for part in (backbone, head) for one in part.parameters()}
        for name, parameter in self.model.named_parameters():
            if id(parameter) not in inside:
                yield f"{name} lies between its backbone and its head"
        for key in _UNKNOWN_HEADS:
            if getattr(self.config, key, None):
                yield f"{key} rescales its logits in a way that TRL ignores"
