from dataclasses import replace

import pytest

from recovery.arms.settings import Miniature
from recovery.steps.sft import Sft
from recovery.tokens.vocabulary import Vocabulary
from tests.recovery.inference.vllm_kit import PROBLEMS, schedule, training_run


@pytest.fixture(scope="session")
def subject(tmp_path_factory):
    """A transplanted Qwen2, trained until some rollouts are right. CPU kernels need heads of 32."""
    from recovery.arms.miniature_base import train_base
    from recovery.arms.miniature_tokenizers import train_tokenizers
    from recovery.arms.transplant.swap import transplant
    from recovery.cures.stages import posttrain

    folder = tmp_path_factory.mktemp("arms")
    miniature = Miniature(layers=2, heads=2, steps=300, step_tokens=1024, new_vocabulary=480)
    train_tokenizers(miniature, PROBLEMS, folder)
    base = Vocabulary.load(folder / "base")
    train_base(miniature, PROBLEMS, base, 0, folder / "comparator", lambda *_: None)
    transplant(folder / "comparator", folder / "new", folder / "transplanted")
    run = replace(training_run(folder / "transplanted", folder), learning_rate=5e-3)
    posttrain(run, schedule(100, 16, None, seed=1), Sft())
    return folder / "model"
