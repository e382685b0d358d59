"""Within a launched process: ending with the launcher, and waiting for further stages."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import psutil

# This variable holds the launcher's process id.
WORKER_VARIABLE = "RECOVERY_WORKER"
# A worker that stays makes the file of this name when it is ready for another stage.
IDLE_VARIABLE = "RECOVERY_IDLE_FILE"


def is_worker() -> bool:
    return WORKER_VARIABLE in os.environ


def stop_with_launcher() -> None:
    """Stop when the launcher ends. A worker that outlived it would keep its GPU for itself."""

    def watch() -> None:
        with suppress(psutil.Error):
            launcher = psutil.Process(int(os.environ[WORKER_VARIABLE]))
            while launcher.is_running() and launcher.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def order(stage: str, log: Path) -> bytes:
    """Return what a launcher writes to the standard input of a worker that waits."""
    return json.dumps([stage, str(log.resolve())]).encode() + b"\n"


def further_stages() -> Iterator[str]:
    """Return the stages that the launcher will order, and turn the output to the log of each.

    A worker that stays pays for its imports only once.
    """
    if not (idle_file := os.environ.pop(IDLE_VARIABLE, None)):
        return iter(())
    orders = os.fdopen(os.dup(0), "rb")
    # A library that asks a question would otherwise wait for ever.
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return _ordered(orders, Path(idle_file))


def _ordered(orders: BinaryIO, idle_file: Path) -> Iterator[str]:
    idle_file.touch()
    for stage, log in map(json.loads, orders):
        with Path(log).open("ab") as file:
            for stream in (sys.stdout, sys.stderr):
                stream.flush()
                os.dup2(file.fileno(), stream.fileno())
        yield stage
        idle_file.touch()
