"""Choosing what generates text."""

from pathlib import Path

from evals.language_model import LanguageModel
from recovery.training.settings import Engine, Precision


def load_language_model(folder: Path, precision: Precision, engine: Engine) -> LanguageModel:
    from recovery.inference.transformers_model import TransformersModel

    return TransformersModel(folder, precision)


def available_engine() -> Engine:
    return "transformers"
