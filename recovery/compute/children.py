"""Starting Python processes that import what this one does."""

import os
import socket
import sys
from pathlib import Path

_HOME = Path(__file__).resolve().parents[2]
# What a launcher tells a rank. A child that is no rank must not inherit it.
_OF_A_RANK = (
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "ACCELERATE_",
    "TORCHELASTIC_",
)


def module_command(module: str, processes: int = 1, config: Path | None = None) -> list[str]:
    """With several processes, it runs under `accelerate launch` with that config."""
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
    is_rank = "RANK" in os.environ
    inherited = {k: v for k, v in os.environ.items() if not (is_rank and k.startswith(_OF_A_RANK))}
    environment = ({"OMP_NUM_THREADS": str(threads)} if threads else {}) | inherited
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
    """`python -m` and `accelerate launch` put it first, where a user's evals.py would hide ours."""
    if (here := Path.cwd().resolve()) != _HOME:
        sys.path.sort(key=lambda entry: Path(entry).resolve() == here)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
