"""Reading the YAML that people write."""

import copy
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from data_gen.base.decoding import decoded
from data_gen.base.errors import InputError
from data_gen.base.files import BACKSLASH_REMEDY
from data_gen.base.settings import READS_TWO_WAYS

MAX_BYTES = 100_000
MAX_DEPTH = 30
MAX_VALUES = 100_000


class _Loader(yaml.SafeLoader):
    """Refuses repeated keys, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 010 as 8, 1:30 as 90, `no` (Norwegian) as false and 2026-01-01 as a date.
_REPLACED = (":int", ":float", ":bool", ":timestamp")
_Loader.yaml_implicit_resolvers = {
    first: [entry for entry in entries if not entry[0].endswith(_REPLACED)]
    for first, entries in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
# What is left as text, such as 1e-5 or 250.000, is read or refused by the key that gets it.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(
        rf"^(?!{READS_TWO_WAYS.pattern}$)[-+]?(?:[0-9]{{1,10}}\.[0-9]{{0,20}}|\.(?:nan|inf))$"
    ),
    list("-+0123456789."),
)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:int", re.compile(r"^[-+]?(?:0|[1-9][0-9_]{0,29})$"), list("-+0123456789")
)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:bool", re.compile(r"^(?:true|True|TRUE|false|False|FALSE)$"), list("tTfF")
)


def parse_yaml(text: str, origin: str) -> Any:
    """Return the value that the text holds. `origin` names the text in a refusal."""
    try:
        value = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = f" {BACKSLASH_REMEDY}" if "double-quoted" in (error.context or "") else ""
        raise InputError(f"{origin}{line}: not valid YAML: {error.problem}.{remedy}") from None
    # A tag that does not fit its value, as in `!!bool x`, gives one of the latter.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        raise InputError(f"{origin}: not valid YAML: {error}") from None
    except RecursionError:
        raise InputError(f"{origin}: nested deeper than {MAX_DEPTH} levels") from None
    for count, depth in enumerate(_depths(value, 0)):
        if depth > MAX_DEPTH:
            raise InputError(f"{origin}: nested deeper than {MAX_DEPTH} levels")
        if count > MAX_VALUES:
            raise InputError(f"{origin}: holds more than {MAX_VALUES:,} values")
    return value


def _depths(value: Any, depth: int) -> Iterator[int]:
    yield depth
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _depths(child, depth + 1)


def read_yaml(path: Path) -> dict[str, Any]:
    """Return a file's keys, in a mapping that the caller may change."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes")
    return copy.deepcopy(_parse_file(raw, str(path)))


@lru_cache(maxsize=64)
def _parse_file(raw: bytes, origin: str) -> dict[str, Any]:
    """Parse the same bytes only once, since a study reads each language pack dozens of times."""
    try:
        text = decoded(raw)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{origin}, line {line}: not UTF-8 text. Save the file as UTF-8."
        ) from None
    value = parse_yaml(text, origin)
    if not isinstance(value, dict):
        raise InputError(f"{origin}: expected `key: value` lines at the top level")
    return value
