"""Where a stage's output lies, and the manifest that says what it is."""

import importlib.metadata
import platform
import shutil
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from data_gen.errors import InputError
from data_gen.files import flush_to_disk, read_json, write_json
from data_gen.format_version import FORMAT_VERSION, refuse_newer
from data_gen.hashing import hash_file, hash_value
from recovery.study.pins import Pins
from recovery.study.stage import Given, Input, Output, Stage
from recovery.training import ranks
from recovery.training.run import WORK

MANIFEST = "manifest.json"
_PACKAGES = [
    *("tokenizer-recovery", "torch", "transformers", "tokenizers", "trl", "peft", "accelerate"),
    *("datasets", "deepspeed", "vllm", "math-verify", "numpy", "scipy"),
]


class Outputs:
    def __init__(self, root: Path, stages: Mapping[str, Stage], pins: Pins) -> None:
        self.root, self.stages, self.pins = root, stages, pins
        self._identities: dict[str, dict[str, Any]] = {}
        self._manifests: dict[str, dict[str, Any]] = {}
        self._given: dict[Given, str] = {}
        self._fetched: dict[Given, Path] = {}

    def folder(self, name: str) -> Path | None:
        """Where the stage's output belongs; unknown until its inputs are finished."""
        if (identity := self._identity(name)) is None:
            return None
        return self.root / "stages" / f"{name}-{hash_value(identity)[:12]}"

    def manifest(self, name: str) -> dict[str, Any] | None:
        """None until the stage is finished."""
        if name not in self._manifests:
            folder = self.folder(name)
            if folder is None or not (folder / MANIFEST).is_file():
                return None
            manifest = read_json(folder / MANIFEST)
            refuse_newer(manifest, folder / MANIFEST)
            self._manifests[name] = manifest
        return self._manifests[name]

    def is_finished(self, name: str) -> bool:
        return self.manifest(name) is not None

    def path(self, source: Input) -> Path:
        if isinstance(source, Given):
            if source not in self._fetched:
                self._fetched[source] = self.pins.fetch(source)
            return self._fetched[source]
        folder = self.folder(source.stage)
        assert folder is not None
        for name, file in self._files(source).items():
            path = folder / name
            if not path.is_file() or path.stat().st_size != file["bytes"]:
                raise InputError(f"{path} is missing or changed. Delete {folder} to make it again.")
        return folder / source.part

    def finish(self, name: str, partial: Path, seconds: float) -> None:
        identity, folder = self._identity(name), self.folder(name)
        assert identity is not None and folder is not None
        files = {
            path.relative_to(partial).as_posix(): path
            for path in sorted(partial.rglob("*"))
            if path.is_file() and not path.is_relative_to(partial / WORK)
        }
        outputs = {
            key: {"sha256": hash_file(path), "bytes": path.stat().st_size}
            for key, path in files.items()
            if key != MANIFEST and not path.name.startswith(".")
        }
        cost = {"seconds": round(seconds, 2), "device": _device(), "processes": ranks.world_size()}
        manifest = {
            "format_version": FORMAT_VERSION,
            "stage": name,
            "fingerprint": hash_value(identity),
            **identity,
            "outputs": outputs,
            "output_hash": hash_value(outputs),
            "packages": _package_versions(),
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            "cost": cost,
        }
        flush_to_disk(files.values())
        write_json(partial / MANIFEST, manifest)
        partial.rename(folder)
        # Last, so that until the stage is complete there is a checkpoint to resume from.
        shutil.rmtree(folder / WORK, ignore_errors=True)

    def _identity(self, name: str) -> dict[str, Any] | None:
        if name not in self._identities:
            stage = self.stages[name]
            if not all(map(self.is_finished, stage.needs)):
                return None
            self._identities[name] = {
                "version": stage.version,
                "settings": self.pins.describe(stage.settings),
                "inputs": {key: self._content(source) for key, source in stage.inputs.items()},
            }
        return self._identities[name]

    def _content(self, source: Input) -> str:
        if isinstance(source, Output):
            files = self._files(source).items()
            return hash_value({name.removeprefix(source.part): file for name, file in files})
        if source not in self._given:
            self._given[source] = self.pins.content(source)
        return self._given[source]

    def _files(self, source: Output) -> dict[str, Any]:
        manifest = self.manifest(source.stage)
        assert manifest is not None
        files = manifest["outputs"].items()
        return {name: file for name, file in files if Path(name).is_relative_to(source.part)}


def _package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            versions[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            continue
    return versions


def _device() -> str:
    torch = sys.modules.get("torch")
    return torch.cuda.get_device_name() if torch and torch.cuda.is_initialized() else "cpu"
