"""Stages in processes of their own: one a GPU, or several ranks through `accelerate launch`."""

import os
import signal
import subprocess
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
from recovery.compute.devices import cores
from recovery.compute.progress import Display
from recovery.graphs.graph import Graph
from recovery.machine import hardware
from recovery.recipe.loader import dump_recipe
from recovery.running.worker import IDLE_VARIABLE, WORKER_VARIABLE, order
from recovery.stages.outputs import Outputs
from recovery.stages.stage import LOGS, Output, Stage
from recovery.stages.unfinished import STOP_FILE, read_state

# Where only needed weights are kept, one job has at most this many on disk that await their probe.
MOST_UNPROBED_MODELS = 18
# Each holds the tokenizers and a whole schedule in memory.
_MOST_PREPARING = 8


@dataclass
class _Process:
    popen: subprocess.Popen[bytes]
    # Of GPUs or ranks. One that only prepares has none.
    slots: list[int]
    # It appears when the process waits for another stage. None where it ends after its first.
    idle_file: Path | None

    @property
    def is_free(self) -> bool:
        return self.popen.poll() is not None or bool(self.idle_file and self.idle_file.exists())

    def give(self, stage: str, log: Path) -> None:
        assert self.idle_file and self.popen.stdin
        self.idle_file.unlink()
        # One that has just died is found when it is collected.
        with suppress(OSError):
            self.popen.stdin.write(order(stage, log))

    def end(self) -> None:
        """After its present stage."""
        self.popen.communicate()
        if self.idle_file:
            self.idle_file.unlink(missing_ok=True)


@dataclass
class _Worker:
    # Keeps other jobs from giving the same stage a GPU, on which it could only wait.
    claim: SoftFileLease
    process: _Process
    log: Path
    folder: Path
    # What an earlier attempt left there says nothing about this one.
    earlier_state: dict[str, object]
    started: float
    restores_weights: bool


class Launcher:
    """Leaving its context stops every worker at a state that it can resume from."""

    def __init__(self, graph: Graph, outputs: Outputs, display: Display) -> None:
        self.graph, self.outputs, self.display = graph, outputs, display
        self.compute = graph.recipe.compute
        self.workers: dict[str, _Worker] = {}
        self.waiting: list[_Process] = []
        self.claims = Leases()
        self.launched: set[str] = set()
        self.recipe_file = outputs.root / LOGS / f".recipe-{uuid.uuid4().hex[:8]}.yaml"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.workers:
            self.display.say(f"waiting for {', '.join(self.workers)} to stop")
        for worker in self.workers.values():
            _ask_to_stop(worker.process.popen)
        for process in self.waiting:
            process.popen.terminate()
            process.end()
        for worker in self.workers.values():
            worker.process.end()
            worker.claim.release()
        self.recipe_file.unlink(missing_ok=True)

    @cached_property
    def free_slots(self) -> list[int]:
        return list(range(hardware.all_processes(self.compute)))

    def takes(self, stage: Stage) -> bool:
        if not stage.runs_on_device:
            return stage.runs_beside and cores() > 1
        is_shared = max(hardware.all_processes(self.compute), len(hardware.visible_gpus())) > 1
        return _has_engine(stage) or is_shared

    def has_room(self, stage: Stage) -> bool:
        if not stage.runs_on_device:
            preparing = sum(not worker.process.slots for worker in self.workers.values())
            return preparing < min(cores(), _MOST_PREPARING)
        return hardware.stage_processes(stage, self.compute) <= len(self.free_slots)

    def has_disk(self, stage: Stage) -> bool:
        if self.compute.keep_weights == "all" or not stage.models or not self.workers:
            return True
        training = {*self.workers, stage.name}
        unprobed = {
            source
            for probe in self.graph.stages.values()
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
        slots = [self.free_slots.pop(0) for _ in range(count if stage.runs_on_device else 0)]
        log = self.outputs.root / LOGS / f"{folder.name}.log"
        log.parent.mkdir(exist_ok=True)
        earlier_state, restores = read_state(folder), self.outputs.is_finished(stage.name)
        if process := self._take_waiting(stage, slots):
            process.give(stage.name, log)
        else:
            process = self._spawn(stage, slots, log)
        self.workers[stage.name] = _Worker(
            claim, process, log, folder, earlier_state, time.monotonic(), restores
        )
        self.launched.add(stage.name)
        self.display.start(stage.name)

    def _stays(self, stage: Stage, slots: list[int]) -> bool:
        """Whether its process is fit for another stage. Other kernels change transformers."""
        is_plain = self.compute.kernels == "eager" and not _has_engine(stage)
        return not slots or (len(slots) == 1 and is_plain)

    def _take_waiting(self, stage: Stage, slots: list[int]) -> _Process | None:
        """One that can do the stage. Any other on these slots ends, and so frees its GPU."""
        for process in list(self.waiting):
            if process.slots == slots or set(process.slots) & set(slots):
                self.waiting.remove(process)
                if self._stays(stage, slots) and process.popen.poll() is None:
                    return process
                process.end()
        return None

    def _spawn(self, stage: Stage, slots: list[int], log: Path) -> _Process:
        write_atomically(self.recipe_file, dump_recipe(self.graph.recipe))
        environment, idle_file = self._environment(slots), None
        if self._stays(stage, slots):
            idle_file = log.with_name(f".idle-{uuid.uuid4().hex[:8]}").resolve()
            environment[IDLE_VARIABLE] = str(idle_file)
        with log.open("ab") as output:
            popen = subprocess.Popen(
                self._command(stage, max(1, len(slots))),
                env=environment,
                bufsize=0,
                stdin=subprocess.PIPE if idle_file else subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                # Ctrl-C would reach the launcher too, which gives its ranks little time to save.
                start_new_session=True,
            )
        return _Process(popen, slots, idle_file)

    def collect(self) -> None:
        """Take back the slots of workers that have ended, and raise for one that failed."""
        if (self.outputs.root / STOP_FILE).exists():
            stops.ask(signal.SIGTERM)
        for name, worker in list(self.workers.items()):
            has_ended = worker.process.is_free
            if "done" in (state := read_state(worker.folder)):
                self.display.update(name, state["done"], state["total"])
            if not has_ended:
                continue
            del self.workers[name]
            worker.claim.release()
            self.free_slots += worker.process.slots
            self.waiting.append(worker.process)
            if worker.restores_weights:
                self.outputs.forget()
            is_whole = not (worker.restores_weights and self.outputs.lacks_weights(Output(name)))
            if not (is_whole and self.outputs.is_finished(name)):
                self.display.end(name)
                self.outputs.check_unchanged(name)
                raise _failure(name, worker)
            # The last count that the worker wrote down may be a second old, so none is shown.
            self.display.end(name, time.monotonic() - worker.started, with_tokens=False)

    def dismiss_preparers(self) -> None:
        """Those that wait, since they would hold their memory for days."""
        for process in [process for process in self.waiting if not process.slots]:
            self.waiting.remove(process)
            process.end()

    def _command(self, stage: Stage, processes: int) -> list[str]:
        config = hardware.accelerate_config(self.compute) if processes > 1 else None
        run = ["run", str(self.recipe_file.resolve()), f"--out={self.outputs.root.resolve()}"]
        return [*module_command("recovery", processes, config), *run, f"--only={stage.name}"]

    def _environment(self, slots: list[int]) -> dict[str, str]:
        threads = max(1, cores() // hardware.all_processes(self.compute))
        environment = child_environment(threads) | {WORKER_VARIABLE: str(os.getpid())}
        if slots and (gpus := hardware.visible_gpus()):
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[slot] for slot in slots)
        return environment


def _has_engine(stage: Stage) -> bool:
    """A vLLM engine gives its memory back only when its process ends."""
    return stage.settings.get("engine") == "vllm"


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
    state, status = read_state(worker.folder), worker.process.popen.returncode
    kind = state.get("failure_kind") if state != worker.earlier_state else None
    for explained in (InputError, StageFailed):
        if kind == explained.__name__:
            return explained(state["failure"])
    cause = f" ({kind}: {state['failure'][:300]})" if kind else ""
    return StageFailed(
        f"{name}: one of its processes died, with exit status {status}{cause}. "
        f"Its log is {worker.log}. Run the same command to resume."
    )
