"""The marks, settings and small runs that the tests under vLLM share."""

from importlib.util import find_spec
from itertools import islice

import pytest

from data_gen.examples import training_examples
from data_gen.problems import ProblemSettings
from recovery.cures.schedule import Schedule
from recovery.steps.grpo import Grpo
from recovery.training.run import TrainingRun
from recovery.training.settings import Compute

NEEDS_VLLM = [
    pytest.mark.vllm,
    pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM; see docs/vllm.md"),
]

PROBLEMS = ProblemSettings(digits=[1, 2], decimals=[0], list_length=3)
GRPO = Grpo(
    problems_per_step=8, group_size=8, shots=2, stem_share=0, temperature=0.8, spare_tokens=2
)
# Several engines share the device within this process.
COMPUTE = Compute(vllm_memory_share=0.04)


def schedule(steps, problems_per_step, rollouts, seed):
    examples = training_examples(PROBLEMS, shots=2, wordings="probe", stem_share=0, seed=seed)
    return Schedule(
        10**7, rollouts, [list(islice(examples, problems_per_step)) for _ in range(steps)]
    )


def training_run(model, out):
    return TrainingRun(out.name, model, out, out, GRPO, 1e-3, 0, "fp32", COMPUTE, lambda *_: None)
