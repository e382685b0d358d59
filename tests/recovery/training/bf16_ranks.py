"""A rank that trains at a tiny rate in fp32 and in bf16, and notes what bf16 kept of the update."""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file

from recovery.compute import ranks
from recovery.machine.small_runs import SmallRuns
from recovery.machine.workload import Workload
from recovery.training import loop
from recovery.training.settings import Compute


def weights(folder):
    tensors = load_file(folder / "model.safetensors")
    return torch.cat([tensors[name].double().flatten() for name in sorted(tensors)])


def main(folder):
    ranks.join_ranks()
    runs = SmallRuns(Workload(config={}, compute=Compute()), folder)
    found, spread = {}, loop.spread_masters

    def noted(trainer, seed):
        optimiser = trainer.deepspeed.optimizer
        found["sums"] = [
            str(optimiser.gradient_accumulation_dtype),
            str(optimiser.communication_data_type),
        ]
        spread(trainer, seed)

    loop.spread_masters = noted

    def update(**compute):
        run = runs.run("trained", runs.compute(**compute), learning_rate=5e-6)
        runs.sft(run, steps=3)
        ranks.barrier()
        change = weights(run.out / "model") - weights(runs.model)
        ranks.barrier()
        return change

    exact = update()
    found["kept"] = float(update(precision="bf16") @ exact / (exact @ exact))
    backend = torch.distributed.group.WORLD._get_backend(torch.device("cpu"))
    found["patience_minutes"] = backend.options._timeout.total_seconds() / 60
    if ranks.is_main():
        (folder / "found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
