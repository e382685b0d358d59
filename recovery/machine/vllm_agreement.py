"""The check that vLLM answers as transformers does, and follows the weights that GRPO trains."""

import json

from recovery.machine.fast_paths import compare_responses
from recovery.machine.outcomes import Failed, Finding, described
from recovery.machine.small_runs import SmallRuns


def check(runs: SmallRuns) -> Finding:
    try:
        # Training stops by itself if the engine's log-probabilities are not the trainer's.
        run = runs.run("vllm", runs.compute(), engine="vllm", learning_rate=1e-2)
        runs.grpo(run, steps=3)
        reference = runs.probe(runs.compute(), "transformers")
        compare_responses(runs, reference, runs.probe(runs.compute(), "vllm"))
    except Exception as error:  # Whatever it is, the other engine avoids it.
        raise Failed(described(error), "Set compute.engine to transformers.") from error
    rows = (run.out / "metrics.jsonl").read_bytes().splitlines()
    gap = max(json.loads(row)["engine_gap"] for row in rows)
    detail = f"vLLM answers as transformers does, and follows GRPO's weights to {gap:.2g} nats."
    return detail, {"engine_gap": gap}
