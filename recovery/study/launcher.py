"""Stages in processes of their own: one a GPU, or several ranks through `accelerate launch`."""

import os
import signal
import subprocess
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import psutil
from filelock import SoftFileLease

from data_gen.base.errors import InputError, StageFailed
from data_gen.base.files import write_atomically
from data_gen.base.leases import Leases
from recovery.compute import stops
from recovery.compute.children import child_environment, module_command
from recovery.compute.progress import Display
from recovery.recipe.loader import dump_recipe
from recovery.stages.outputs import Outputs
from recovery.stages.stage import LOGS, Output, Stage
from recovery.stages.unfinished import STOP_FILE, read_state
from recovery.study import hardware
from recovery.study.study import Study

_WORKER_VARIABLE = "RECOVERY_WORKER"
# Where only needed weights are kept, one job has at most this many on disk that await their probe.
MOST_UNPROBED_MODELS = 18


def is_worker() -> bool:
    return _WORKER_VARIABLE in os.environ


def stop_with_launcher() -> None:
    """A worker that outlived a killed run would keep its GPU from the next one."""

    def watch() -> None:
        with suppress(psutil.Error):
            launcher = psutil.Process(int(os.environ[_WORKER_VARIABLE]))
            while launcher.is_running() and launcher.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


@dataclass
class _Worker:
    # Keeps other jobs from giving the same stage a GPU, on which it could only wait.
    claim: SoftFileLease
    process: subprocess.Popen[bytes]
    slots: list[int]
    log: Path
    folder: Path
    # What an earlier attempt left there says nothing about this one.
    earlier_state: dict[str, object]
    started: float
    restores_weights: bool


class Launcher:
    """Leaving its context stops every worker at a state that it can resume from."""

    def __init__(self, study: Study, outputs: Outputs, display: Display) -> None:
        self.study, self.outputs, self.display = study, outputs, display
        self.compute = study.recipe.compute
        self.workers: dict[str, _Worker] = {}
        self.claims = Leases()
        self.launched: set[str] = set()
        self.recipe_file = outputs.root / LOGS / f".recipe-{uuid.uuid4().hex[:8]}.yaml"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.workers:
            self.display.say(f"waiting for {', '.join(self.workers)} to stop")
        for worker in self.workers.values():
            _ask_to_stop(worker.process)
        for worker in self.workers.values():
            worker.process.wait()
            worker.claim.release()
        self.recipe_file.unlink(missing_ok=True)

    @cached_property
    def free_slots(self) -> list[int]:
        return list(range(hardware.all_processes(self.compute)))

    def takes(self, stage: Stage) -> bool:
        if not stage.runs_on_device:
            return False
        # A vLLM engine gives its memory back only when its process ends.
        has_engine = stage.settings.get("engine") == "vllm"
        is_shared = max(hardware.all_processes(self.compute), len(hardware.visible_gpus())) > 1
        return has_engine or is_shared

    def has_room(self, stage: Stage) -> bool:
        return hardware.stage_processes(stage, self.compute) <= len(self.free_slots)

    def has_disk(self, stage: Stage) -> bool:
        if self.compute.keep_weights == "all" or not stage.models or not self.workers:
            return True
        training = {*self.workers, stage.name}
        unprobed = {
            source
            for probe in self.study.stages.values()
            if probe.work == "probe" and not self.outputs.is_finished(probe.name)
            for source in probe.inputs.values()
            if isinstance(source, Output) and source.stage in training | self.launched
        }
        return len(unprobed) <= MOST_UNPROBED_MODELS

    def start_unless_claimed(self, stage: Stage) -> None:
        count = hardware.stage_processes(stage, self.compute)
        folder = self.outputs.folder(stage.name)
        assert folder is not None
        if not (claim := self.claims.try_take(folder.with_name(f"{folder.name}.launch.lock"))):
            return
        slots = [self.free_slots.pop(0) for _ in range(count)]
        log = self.outputs.root / LOGS / f"{folder.name}.log"
        log.parent.mkdir(exist_ok=True)
        write_atomically(self.recipe_file, dump_recipe(self.study.recipe))
        earlier_state, restores = read_state(folder), self.outputs.is_finished(stage.name)
        with log.open("ab") as output:
            process = subprocess.Popen(
                self._command(stage, count),
                env=self._environment(slots),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                # Ctrl-C would reach the launcher too, which gives its ranks little time to save.
                start_new_session=True,
            )
        self.workers[stage.name] = _Worker(
            claim, process, slots, log, folder, earlier_state, time.monotonic(), restores
        )
        self.launched.add(stage.name)
        self.display.start(stage.name)

    def collect(self) -> None:
        """Take back the slots of workers that have ended, and raise for one that failed."""
        if (self.outputs.root / STOP_FILE).exists():
            stops.ask(signal.SIGTERM)
        for name, worker in list(self.workers.items()):
            has_ended = worker.process.poll() is not None
            if "done" in (state := read_state(worker.folder)):
                self.display.update(name, state["done"], state["total"])
            if not has_ended:
                continue
            del self.workers[name]
            worker.claim.release()
            self.free_slots += worker.slots
            if worker.restores_weights:
                self.outputs.forget()
            is_whole = not (worker.restores_weights and self.outputs.lacks_weights(Output(name)))
            if not (is_whole and self.outputs.is_finished(name)):
                self.display.end(name)
                self.outputs.check_unchanged(name)
                raise _failure(name, worker)
            # The last count that the worker wrote down may be a second old, so none is shown.
            self.display.end(name, time.monotonic() - worker.started, with_tokens=False)

    def _command(self, stage: Stage, processes: int) -> list[str]:
        config = hardware.accelerate_config(self.compute) if processes > 1 else None
        run = ["run", str(self.recipe_file.resolve()), f"--out={self.outputs.root.resolve()}"]
        return [*module_command("recovery", processes, config), *run, f"--only={stage.name}"]

    def _environment(self, slots: list[int]) -> dict[str, str]:
        threads = max(1, (os.cpu_count() or 1) // hardware.all_processes(self.compute))
        environment = child_environment(threads) | {_WORKER_VARIABLE: str(os.getpid())}
        if gpus := hardware.visible_gpus():
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[slot] for slot in slots)
        return environment


def _ask_to_stop(process: subprocess.Popen[bytes]) -> None:
    """Signal the ranks themselves: their launcher would kill them half a minute later."""
    ranks = []
    with suppress(psutil.Error):
        children = psutil.Process(process.pid).children()
        ranks = [child for child in children if "TORCHELASTIC_RUN_ID" in child.environ()]
    for target in ranks or [process]:
        with suppress(psutil.Error):
            target.terminate()


def _failure(name: str, worker: _Worker) -> Exception:
    state = read_state(worker.folder)
    kind = state.get("failure_kind") if state != worker.earlier_state else None
    for explained in (InputError, StageFailed):
        if kind == explained.__name__:
            return explained(state["failure"])
    cause = f" ({kind}: {state['failure'][:300]})" if kind else ""
    return StageFailed(
        f"{name}: one of its processes died, with exit status {worker.process.returncode}{cause}. "
        f"Its log is {worker.log}. Run the same command to resume."
    )
