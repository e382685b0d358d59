"""What a release offered stays as it was. A line of interface.txt is never changed or removed."""

import inspect
import json

import typer.main

import recovery
from data_gen.base.hashing import hash_value
from data_gen.base.validation import dotted_keys
from data_gen.base.yaml_files import read_yaml
from data_gen.languages import load_pack
from recovery.cli import app
from recovery.numbers.settings import Experiment
from recovery.recipe.schema import recipe_class
from recovery.recipe.shipped import shipped_files

# What docs/plug-ins.md offers to a subclass.
HOOKS = {
    "Method": ("fit", "cost", "version", "arms", "judged"),
    "Endpoint": ("prepare", "score", "version", "title", "note"),
    "Text": ("documents",),
}


def commands(command, name):
    yield f"command {name}"
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    yield from (f"argument {name} {place} {one.name}" for place, one in enumerate(arguments, 1))
    for option in (one for one in command.params if one not in arguments):
        form = "switch" if option.is_flag else f"values={option.nargs}"
        traits = " repeats" * option.multiple + " required" * option.required
        yield from (f"flag {name} {flag} {form}{traits}" for flag in option.opts)
        if name in ("recovery audit", "recovery transplant") and option.opts == ["--text"]:
            # A flag that has come to repeat still takes one value.
            yield f"flag {name} --text {form}"
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def python_names(module):
    for word in module.__all__:
        value, name = getattr(module, word), f"{module.__name__}.{word}"
        if inspect.ismodule(value):
            yield from python_names(value)
        elif inspect.isclass(value):
            base = next(one for one in value.__mro__ if one.__module__ == "builtins")
            base = next((one for one in value.__bases__ if one.__module__ == "builtins"), base)
            yield f"python {name} is a {base.__name__}"
            yield from (
                f"python {name}.{one}" for one in HOOKS.get(word, ()) if hasattr(value, one)
            )
        else:
            for place, one in enumerate(inspect.signature(value).parameters.values(), 1):
                position = f" {place}" * (one.kind != one.KEYWORD_ONLY)
                default = f"={one.default!r}" * (one.default is not one.empty)
                yield f"python {name}{position} {one.name}{default}"


def recipe_keys(model, kind):
    for key, field in dotted_keys(model).items():
        default = field.get_default(call_default_factory=True)
        is_plain = not (field.is_required() or hasattr(default, "model_fields_set"))
        yield f"key {kind} {key}" + (f"={json.dumps(default)}" if is_plain else "")


def shipped():
    """Recipes and packs by their values, which decide what a stored study finds finished."""
    for name, path in shipped_files().items():
        if name.startswith(("accelerate/", "slurm/", "template")):
            yield f"shipped {name}"
        elif name.startswith("packs/"):
            yield f"shipped {name} {hash_value(load_pack(str(path)).model_dump(mode='json'))[:12]}"
        else:
            yield f"shipped {name} {hash_value(read_yaml(path) | {'note': None})[:12]}"


def interface():
    return [
        *commands(typer.main.get_command(app), "recovery"),
        *python_names(recovery),
        *recipe_keys(recipe_class(), "study"),
        *recipe_keys(Experiment, "numbers"),
        *shipped(),
    ]


def test_the_public_interface_is_the_pinned_one(cases):
    pinned, offered = (cases / "interface.txt").read_text().splitlines(), interface()
    assert [line for line in pinned if line not in offered] == [], "these promises are broken"
    assert [line for line in offered if line not in pinned] == [], "pin these, if they are meant"


def test_a_grade_has_its_two_fields():
    found = recovery.grade(" 1 234,5", "1234.6")
    assert (found.correct, found.extracted) == (False, True)
