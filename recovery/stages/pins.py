"""What a study takes from outside, held still: hub revisions, and the contents of local files."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from data_gen.base.errors import InputError
from data_gen.base.files import user_path, write_json
from data_gen.base.format_version import FORMAT_VERSION, refuse_newer
from data_gen.base.hashing import hash_file, hash_value
from data_gen.base.references import Model, Value, replaced
from data_gen.base.settings import Settings
from data_gen.corpus import sources
from data_gen.corpus.files import find_files, is_misnamed, visible_files
from data_gen.corpus.settings import Origin
from data_gen.corpus.text import Text
from data_gen.generated_text import WORKSHEETS
from data_gen.languages import load_pack
from data_gen.own.reading import problem_file
from recovery.models import contents, hub
from recovery.stages.stage import Given

CHANGED_REMEDY = "Put it back to resume, or run again for a study of the new one."


class Pins:
    """A choice is made once for a run folder, so a hub update never splits a study in two."""

    def __init__(self, path: Path, *, chats: bool = False) -> None:
        """A template's file changes no score, and so does not count, unless a study `chats`."""
        self.path, self.chats = path, chats
        saved = self._read()
        self.choices: dict[str, str] = saved.get("choices", {})
        self.file_hashes: dict[str, str] = saved.get("file_hashes", {})
        self._packs: dict[str, str] = {}
        # The first hash that this run saw of each file.
        self._seen: dict[Path, str] = {}
        self._misnamed: dict[Path, bool] = {}

    def save(self) -> None:
        saved = self._read()
        merged = {
            "format_version": FORMAT_VERSION,
            "choices": self.choices | saved.get("choices", {}),
            "file_hashes": saved.get("file_hashes", {}) | self.file_hashes,
        }
        if merged != saved:
            write_json(self.path, merged)

    def choose(self, key: str, decide: Callable[[], str]) -> str:
        if key not in self.choices:
            self.choices[key] = decide()
        return self.choices[key]

    def fetch(self, given: Given) -> Path:
        revision = None if hub.is_local(given.name) else self._revision(given)
        return hub.fetch(given.name, weights=given.weights, revision=revision)

    def content(self, given: Given) -> str:
        if not hub.is_local(given.name):
            return f"{given.name}@{self._revision(given)}"
        folder = self.fetch(given)
        read = contents.model_files(folder, weights=given.weights)
        return self.of_files(read + contents.template_files(folder) * self.chats)

    def pinned(self, value: Value) -> Value:
        """The settings, with every hub data set within them at its pinned revision."""

        def pin(origin: Origin) -> Origin:
            if not sources.on_hub(origin):
                return origin
            key = f"data set {origin.dataset} at {origin.revision or 'main'}"
            revision = self.choose(key, lambda: sources.resolve_revision(origin))
            return origin.model_copy(update={"revision": revision})

        return replaced(value, Origin, pin)

    def describe(self, value: Any) -> Any:
        """The settings as JSON, with contents in the place of paths, at any depth."""
        value = self.pinned(value)
        return self._described(value, value)

    def _described(self, value: Any, plain: Any) -> Any:
        """`plain` is the value as its section writes it."""
        if isinstance(value, Model):
            return "a model among the inputs"
        if isinstance(value, Text):
            return self._of_texts(find_files(value))
        if isinstance(value, Path):
            return self._of_path(user_path(value))
        if isinstance(value, Mapping):
            return {
                k: self._described(v, p)
                for v, (k, p) in zip(value.values(), plain.items(), strict=True)
            }
        if isinstance(value, list | tuple):
            return [self._described(*pair) for pair in zip(value, plain, strict=True)]
        if isinstance(value, set | frozenset):
            return sorted((self._described(one, one) for one in value), key=hash_value)
        if not isinstance(value, BaseModel):
            return plain
        dumped = value.model_dump(mode="json")
        plain = {key: self._described(getattr(value, key), one) for key, one in dumped.items()}
        if isinstance(value, Origin) and not sources.on_hub(value) and not value.is_generated:
            files = (self._of_texts if value.path else self.of_files)(sources.source_files(value))
            plain |= {"path": files, "dataset": None, "revision": None}
        return value.described(plain, self) if isinstance(value, Settings) else plain

    def of_pack(self, name: str) -> str:
        if name != WORKSHEETS and name not in self._packs:
            pack = load_pack(name)
            self._packs[name] = f"{pack.name} sha256:{hash_value(pack.model_dump(mode='json'))}"
        if (path := user_path(name)).is_file():
            self.of_file(path)  # It refuses one that has changed since.
        return self._packs.get(name, name)

    def of_problems(self, path: str) -> str:
        return self.of_files([problem_file(path)])

    def of_files(self, files: Sequence[Path]) -> str:
        return f"sha256:{hash_value(list(map(self.of_file, files)))}"

    def of_file(self, path: Path) -> str:
        """Reading gigabytes again at every start is spared while a file is untouched."""
        stat = path.stat()
        key = hash_value([str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
        if key not in self.file_hashes:
            self.file_hashes[key] = hash_file(path)
        if self._seen.setdefault(path, self.file_hashes[key]) != self.file_hashes[key]:
            raise InputError(f"{path} changed while the study ran. {CHANGED_REMEDY}")
        return self.file_hashes[key]

    def _of_texts(self, files: Sequence[Path]) -> str:
        """An ending decides how a file is read, and at most one way can read it."""
        self._misnamed |= {one: is_misnamed(one) for one in files if one not in self._misnamed}
        return self.of_files(files) + " misnamed" * any(self._misnamed[one] for one in files)

    def _of_path(self, path: Path) -> dict[str, str]:
        """With the names, since nothing is known of how they are read."""
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        if not path.is_dir():
            return {path.suffix.lower(): self.of_file(path)}
        return {one.relative_to(path).as_posix(): self.of_file(one) for one in visible_files(path)}

    def _revision(self, given: Given) -> str:
        return self.choose(f"model {given.name}", lambda: hub.resolve_revision(given.name))

    def _read(self) -> dict[str, Any]:
        try:
            saved = json.loads(self.path.read_bytes()) if self.path.is_file() else {}
            refuse_newer(saved, self.path)
            for key in ("choices", "file_hashes"):
                TypeAdapter(dict[str, str]).validate_python(saved.get(key, {}))
        except InputError:
            raise
        except (OSError, ValueError, AttributeError):
            raise InputError(
                f"{self.path} is damaged. Restore it from a copy, or delete it and run again. Hub "
                "revisions and the engine are then chosen anew, and finished stages stay finished "
                "if those are the same as before."
            ) from None
        return saved
