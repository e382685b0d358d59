"""Write keys.md, and the lists in commands.md, from the code. `make docs` runs this."""

import ast
import inspect
import json
import re
import sys
import textwrap
import typing
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

import typer.main
from pydantic import BaseModel
from pydantic.fields import FieldInfo

import recovery
from recovery.cli import app
from recovery.numbers.settings import Experiment
from recovery.recipe.registry import endpoint_names, step_names
from recovery.recipe.repair import RepairRecipe
from recovery.recipe.sections import recipe_class
from recovery.recipe.study import StudyRecipe

DOCS = Path(__file__).parent
INTRODUCTION = """\
<!-- `make docs` writes this page from the docstrings of the settings classes. Edit those. -->

# Recipe keys

This page lists every key that a recipe or `--set` can give, with its default.
[Recipes](recipes.md) explains how to write one, and the [glossary](glossary.md) defines the terms.
The keys of a study come first, and then those of [a repair](#repair) and of
[the number experiments](#number-experiments).

A dot stands for nesting, so `probe.items` is `items` within the section `probe`. `NAME` is a name
of your choice. A section that is off, or `null`, is switched on by writing it, if only as `{}`. A
*required* key is needed only where its section is on."""

# The sections of a study stand in this order. Any other follows them.
ORDER = [
    *("extension", "miniature", "arms", "transplant", "corpus", "pretraining", "rescue"),
    *("problems", "probe", "posttraining", "cures", "sft", "grpo", "text", "distillation"),
    *("copying", "frequencies", "rows", "exploratory"),
    *(*endpoint_names(), "analysis", "variants", "compute"),
]
# Where a section repeats a key of the one that it is paired with here, the key is only named.
ALIKE = {name: "sft" for name in step_names() if name != "sft"} | {
    "distillation": "text",
    "copying": "text",
    "rescue": "corpus",
}


class Key(NamedTuple):
    default: str
    description: str
    is_section: bool


def keys_of(model: type[BaseModel], prefix: str = "") -> dict[str, Key]:
    """Return every key and section by its dotted name."""
    keys = {}
    for name, field in model.model_fields.items():
        kinds = list(_within(field.annotation))
        inner = next(filter(_is_settings, kinds), None)
        is_mapping = typing.get_origin(field.annotation) is dict
        documented = (_docstrings(base).get(name) for base in model.__mro__ if _is_settings(base))
        text = next(filter(None, documented), None) or field.description or _summary(inner)
        text = re.sub(r"\bNone\b(?! of)", "`null`", text)
        literals = [kind for kind in kinds if typing.get_origin(kind) is Literal]
        choices = [f"`{choice}`" for kind in literals for choice in typing.get_args(kind)]
        if text and not all(choice in text for choice in choices):
            text += f" The choices are {_listed(choices)}."
        keys[prefix + name] = Key(_default(prefix + name, field), text, bool(inner) or is_mapping)
        if inner:
            keys |= keys_of(inner, prefix + name + (".NAME." if is_mapping else "."))
    return keys


def _within(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in typing.get_args(annotation):
        yield from _within(argument)


def _is_settings(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel) and kind is not BaseModel


@cache
def _docstrings(kind: type) -> dict[str, str]:
    """Return the strings that stand under the class's own attributes."""
    module = ast.parse(inspect.getsource(sys.modules[kind.__module__]))
    classes = {node.name: node.body for node in module.body if isinstance(node, ast.ClassDef)}
    found = {}
    for pair in pairwise(classes.get(kind.__name__, ())):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found


def _summary(documented: Any) -> str:
    """Return the first paragraph of a docstring."""
    text = documented.__doc__ if documented else None
    return " ".join((text or "").partition("\n\n")[0].split())


def _default(name: str, field: FieldInfo) -> str:
    if field.is_required():
        # The loader fills this one in.
        return "the file's name" if name == "name" else "required"
    value = field.get_default(call_default_factory=True)
    return "" if isinstance(value, BaseModel) else f"`{_as_yaml(value)}`"


def _as_yaml(value: Any) -> str:
    match value:
        case tuple() | list():
            return f"[{', '.join(map(_as_yaml, value))}]"
        case str() if re.fullmatch(r"[\w/]+", value):
            return value
        case int() if value >= 10_000:
            return f"{value:_}"
        case float():
            return f"{value:.0e}".replace("e-0", "e-") if 0 < value < 0.01 else f"{value:g}"
    return json.dumps(value)


def keys_page() -> str:
    study = keys_of(recipe_class(StudyRecipe))
    top = {name: key for name, key in study.items() if "." not in name}
    sections = dict.fromkeys([*ORDER, *(name for name, key in top.items() if key.is_section)])
    parts = [INTRODUCTION, "## Top-level keys"]
    parts.append(_key_table({name: key for name, key in top.items() if name not in sections}))
    for section in sections:
        parts += _section(section, study)
    parts += _repair(keys_of(recipe_class(RepairRecipe)), study)
    parts += [
        "## Number experiments",
        "`recovery numbers train` takes a recipe of its own kind; see [numbers](numbers.md).",
        _key_table(keys_of(Experiment)),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _section(section: str, study: dict[str, Key]) -> Iterator[str]:
    yield f"## {section}"
    # Under a heading, a docstring's first "It" would have nothing to stand for.
    text = re.sub("^It ", f"`{section}` ", study[section].description)
    yield _wrapped(f"{text} It is off by default." if study[section].default == "`null`" else text)
    keys = {name: key for name, key in study.items() if name.startswith(f"{section}.")}
    other = ALIKE.get(section, "")
    same = [name for name, key in keys.items() if study.get(name.replace(section, other, 1)) == key]
    yield _key_table({name: key for name, key in keys.items() if name not in same})
    if same:
        yield _wrapped(f"These keys are as in [{other}](#{other}): {_names(same)}.")


def _repair(repair: dict[str, Key], study: dict[str, Key]) -> Iterator[str]:
    lacking = [name for name in study if name not in repair]
    shared = [name for name in repair if name.startswith("posttraining.") and name.count(".") == 1]
    yield "## repair"
    yield _wrapped(
        "`recovery repair` writes its own recipe, and gives many keys [other defaults](repair.md"
        "#settings) than those above. That recipe has the keys of a study, with these differences."
    )
    yield _key_table(
        {name: key for name, key in repair.items() if name not in study or name == "base"}
    )
    outermost = [name for name in lacking if name == _top(name) or _top(name) in repair]
    yield _wrapped(
        f"Of `posttraining`, a repair has {_names(shared)}. It refuses {_names(outermost)}, and "
        "also the section of any method that is not among its phases."
    )


def _top(name: str) -> str:
    return name.partition(".")[0]


def _key_table(keys: dict[str, Key]) -> str:
    rows = [(f"`{name}`", key.default, key.description) for name, key in keys.items()]
    return _table(("Key", "Default", "Meaning"), rows) if rows else ""


def commands(group: Any = None, prefix: str = "") -> dict[str, Any]:
    """Return typer's commands by their names, such as `numbers train`."""
    found = {}
    for name, command in (group or typer.main.get_command(app)).commands.items():
        is_group = hasattr(command, "commands")
        found |= commands(command, f"{name} ") if is_group else {prefix + name: command}
    return found


def command_list() -> str:
    parts = []
    for name, command in commands().items():
        usage = [_spelled(one) for one in command.params if one.required or _is_argument(one)]
        rows = [
            (f"`{_spelled(one)}`", _flag_default(one), one.help or "") for one in command.params
        ]
        parts += [
            f"### {name}",
            _wrapped(" ".join(command.help.split())),
            f"```text\nrecovery {name} {' '.join([*usage, '[FLAGS]'])}\n```",
            _table(("Argument or flag", "Default", "Meaning"), rows),
        ]
    return "\n\n".join(parts)


def _is_argument(parameter: Any) -> bool:
    return parameter.param_type_name == "argument"


def _spelled(parameter: Any) -> str:
    value = parameter.metavar or parameter.name.upper()
    if _is_argument(parameter):
        return value
    return parameter.opts[0] if parameter.is_flag else f"{parameter.opts[0]} {value}"


def _flag_default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    if isinstance(parameter.show_default, str):
        return parameter.show_default
    is_unset = parameter.default is None or parameter.default is False
    return "" if is_unset else f"`{_as_yaml(parameter.default)}`"


def python_list() -> str:
    public = {name: getattr(recovery, name) for name in recovery.__all__}
    numbers = public.pop("numbers")
    public |= {f"numbers.{name}": getattr(numbers, name) for name in numbers.__all__}
    functions = [
        (f"`{name}{_signature(one)}`", _summary(one))
        for name, one in public.items()
        if not inspect.isclass(one)
    ]
    classes = [(f"`{name}`", _summary(one)) for name, one in public.items() if inspect.isclass(one)]
    return (
        f"{_table(('Function', 'Summary'), functions)}\n\n{_table(('Class', 'Summary'), classes)}"
    )


def _signature(function: Any) -> inspect.Signature:
    """Leave out the annotations, which would fill the table."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([one.replace(annotation=one.empty) for one in parameters])


def commands_page() -> str:
    page = (DOCS / "commands.md").read_text(encoding="utf-8")
    for name, text in {"commands": command_list(), "Python names": python_list()}.items():
        start, end = f"<!-- `make docs` writes the {name} from here -->", "<!-- to here -->"
        before, rest = page.split(start)
        page = f"{before}{start}\n\n{text}\n\n{rest[rest.index(end) :]}"
    return page


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (header, *rows)]
    head, *body = (f"| {line} |" for line in lines)
    return "\n".join([head, "|---" * len(header) + "|", *body])


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 110, break_long_words=False, break_on_hyphens=False)


def _names(names: list[str]) -> str:
    return _listed([f"`{name}`" for name in names])


def _listed(words: list[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def pages() -> dict[Path, str]:
    return {DOCS / "keys.md": keys_page(), DOCS / "commands.md": commands_page()}


if __name__ == "__main__":
    for path, content in pages().items():
        path.write_text(content, encoding="utf-8")
