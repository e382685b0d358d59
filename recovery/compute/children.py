"""Starting Python processes that import what this one does."""

import os
import socket
import sys
from pathlib import Path

# The folder that holds our packages: a checkout, or site-packages.
_HOME = Path(__file__).resolve().parents[2]
# A launcher sets these for a rank. A child that inherited them would take itself for that rank.
_RANK_PREFIXES = (
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "ACCELERATE_",
    "TORCHELASTIC_",
)


def module_command(module: str, processes: int = 1, config: Path | None = None) -> list[str]:
    """Return the command that runs a module. Several processes go through `accelerate launch`."""
    if processes == 1:
        return [sys.executable, "-m", module]
    return [
        *(sys.executable, "-m", "accelerate.commands.launch"),
        f"--config_file={config}",
        f"--num_processes={processes}",
        f"--main_process_port={free_port()}",
        *("-m", module),
    ]


def child_environment(threads: int | None = None) -> dict[str, str]:
    """Return a child's environment. It gets so many `threads`, unless the user has chosen."""
    environment = dict(os.environ)
    if "RANK" in environment:
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith(_RANK_PREFIXES)
        }
    if threads:
        environment.setdefault("OMP_NUM_THREADS", str(threads))
    # `python -m` would import from the working folder first, which may hold the user's evals.py.
    environment["PYTHONSAFEPATH"] = "1"
    if Path.cwd().resolve() == _HOME:
        paths = [str(_HOME), os.environ.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    # DeepSpeed looks for ninja on the path, also when our environment is not activated.
    scripts = str(Path(sys.executable).parent)
    environment["PATH"] = os.pathsep.join([scripts, os.environ.get("PATH", "")])
    # Colocated vLLM engines would otherwise all meet at one default port.
    environment["MASTER_PORT"] = str(free_port())
    return environment


def put_working_folder_last() -> None:
    """Move the working folder to the end of the import path.

    `python -m` and `accelerate launch` put it first, where a user's evals.py would hide ours.
    """
    if (here := Path.cwd().resolve()) != _HOME:
        sys.path.sort(key=lambda entry: Path(entry).resolve() == here)


def free_port() -> int:
    """Return a port of this machine on which nothing listens at the moment."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
