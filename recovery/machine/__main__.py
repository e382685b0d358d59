"""The process that `run_apart` starts, as `python -m recovery.machine FOLDER CHECK...`."""

import json
import pkgutil
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path

from recovery.compute.children import put_working_folder_last


def main(folder: Path, names: list[str]) -> None:
    """Make the checks in turn, and record each as it ends, since the next may kill the process."""
    # The imports come after this call, or a user's evals.py in the working folder would hide ours.
    put_working_folder_last()
    from recovery.compute import ranks
    from recovery.compute.devices import release_memory
    from recovery.machine.checks import CHECKS
    from recovery.machine.outcomes import attempt
    from recovery.machine.separate_process import RESULTS, WORKLOAD
    from recovery.machine.small_runs import SmallRuns
    from recovery.machine.workload import Workload

    runs = SmallRuns(Workload.model_validate_json((folder / WORKLOAD).read_bytes()), folder)
    for name in names:
        function = pkgutil.resolve_name(f"recovery.machine.{CHECKS[name].function}")
        check = attempt(name, partial(function, runs))
        release_memory()
        if ranks.is_main():
            with (folder / RESULTS).open("a", encoding="utf-8") as file:
                file.write(json.dumps(asdict(check)) + "\n")
        if check.status == "failed" and ranks.world_size() > 1:
            # The other ranks would wait for this one.
            sys.exit(check.detail)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
