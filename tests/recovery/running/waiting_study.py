"""The real run, launcher and locks, over four stages that only wait until a file `go` appears.

Run as a program, it is the `recovery` command.
"""

import os
import sys
import time

from data_gen.base.errors import StageFailed
from recovery.compute import devices
from recovery.stages.stage import Stage


class Wait(Stage):
    work = "probe"

    def run(self, job):
        root = job.logs.parent
        (root / f"{job.name}.{os.getpid()}.pid").touch()
        print("this is", job.name)
        if (root / f"{job.name}.fails").exists():
            raise StageFailed("as it was told to")
        while not (root / "go").exists():
            time.sleep(0.05)


if __name__ == "__main__":
    # Asking for the real device would make each process import torch.
    devices.device, devices.visible_gpus = (lambda: "cpu"), tuple

    from recovery.cli import main
    from recovery.graphs.graph import Graph
    from recovery.running import launcher, runner

    stages = {f"wait.{number}": Wait(f"wait.{number}") for number in range(4)}
    runner.build_graph = lambda recipe, engines: Graph(recipe, engines, stages=stages)
    command = launcher.Launcher._command
    launcher.Launcher._command = lambda *given: [sys.executable, __file__, *command(*given)[3:]]
    main()
