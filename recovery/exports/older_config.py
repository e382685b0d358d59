"""A config.json that transformers 4 reads as 5 does.

Version 5 keeps the rotation's settings in `rope_parameters`. Version 4 ignores that key without a
word and takes its defaults, while both read the older keys.
"""

from typing import Any

from recovery.models import files

Config = dict[str, Any]

_NEOX_NAMES = {"rope_theta": "rotary_emb_base", "partial_rotary_factor": "rotary_pct"}


def for_both_versions(config: Config) -> Config | None:
    """Return the config in the older keys, or None where those cannot say the same."""
    older = {key: value for key, value in config.items() if key != "rope_parameters"}
    if rope := config.get("rope_parameters"):
        older |= _older_rotation(config, rope)
    if config["model_type"] == "qwen3_moe" and "num_local_experts" in older:
        older["num_experts"] = older.pop("num_local_experts")
    return older if _rotation(older) == _rotation(config) else None


def _older_rotation(config: Config, rope: Config) -> Config:
    if "full_attention" in rope:
        local = rope.get("sliding_attention") or {}
        older = _older_rotation(config, rope["full_attention"])
        return older | {"rope_local_base_freq": local.get("rope_theta")}
    scaling = dict(rope)
    older = {key: scaling.pop(key) for key in _NEOX_NAMES if key in scaling}
    if config["model_type"] == "gpt_neox":
        older = {_NEOX_NAMES[key]: value for key, value in older.items()}
    if scaling.get("rope_type", "default") == "default":
        return older | {"rope_scaling": None}
    if config["model_type"] == "phi3":
        # Version 4 takes exactly these keys.
        factors = {key: scaling.get(key) for key in ("short_factor", "long_factor")}
        scaling = {"type": scaling["rope_type"], **factors}
    return older | {"rope_scaling": scaling}


def _rotation(config: Config) -> Any:
    rope = getattr(files.as_config(config), "rope_parameters", None) or {}
    # `type` repeats `rope_type`.
    return {key: value for key, value in rope.items() if key != "type"}
