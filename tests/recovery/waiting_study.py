"""The real run, launcher and locks, over four stages that only wait until a file `go` appears.

Run as a program, it is the `recovery` command.
"""

import os
import sys
import time

from recovery.cli import main
from recovery.study import hardware, launching, running
from recovery.study.graph import Study
from recovery.study.stage import Stage


def wait(job):
    root = job.logs.parent
    (root / f"{job.name}.{os.getpid()}.pid").touch()
    while not (root / "go").exists():
        time.sleep(0.02)


if __name__ == "__main__":
    stages = {f"wait.{number}": Stage(f"wait.{number}", "probe", wait) for number in range(4)}
    running.build_study = lambda recipe, engine, _: Study(recipe, engine, stages)
    hardware.visible_gpus = tuple
    command = launching.Launcher._command
    launching.Launcher._command = lambda *given: [sys.executable, __file__, *command(*given)[3:]]
    main()
