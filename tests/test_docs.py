import re
import typing
from pathlib import Path

import pytest
from pydantic import BaseModel

import recovery
from data_gen.base.validation import dotted_keys
from data_gen.languages import load_pack
from data_gen.own.reading import read_problems
from recovery.cli import app
from recovery.numbers.settings import Experiment
from recovery.recipe.loader import load_recipe
from recovery.recipe.registry import section_class, shipped_names
from recovery.recipe.repair import RepairRecipe
from recovery.recipe.sections import recipe_class
from recovery.recipe.study import StudyRecipe

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FILE = re.compile(r"\.(jsonl?|yaml|md|py|html|csv|svg|txt|safetensors)$")
# These sections have a page of their own.
ELSEWHERE = {
    "transplant",
    "analysis",
    "corpus.sources",
    "corpus.screen",
    "rescue.sources",
    "evaluation.tests",
    *("benchmark", "harness", "frequencies", "rows", "text", "distillation"),
}


def recipe_keys(model, prefix=""):
    for name, field in model.model_fields.items():
        kinds = [field.annotation, *typing.get_args(field.annotation)]
        sections = [
            kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)
        ]
        if sections and prefix + name not in ELSEWHERE:
            yield from recipe_keys(sections[0], f"{prefix}{name}.")
        else:
            yield prefix + name


def test_the_recipe_reference_lists_exactly_the_schemas_keys():
    page = (ROOT / "docs" / "recipes.md").read_text().partition("## The study")[2]
    cells = " ".join(line.split("|")[1] for line in page.splitlines() if line.startswith("| `"))
    assert set(re.findall("`(.+?)`", cells)) == {
        *recipe_keys(recipe_class(StudyRecipe)),
        *recipe_keys(RepairRecipe),
    }


def test_the_keys_of_phases_and_endpoints_are_on_their_pages():
    keys = {name: section_class(name).model_fields for name in shipped_names()}
    phases, endpoints = (
        (ROOT / "docs" / f"{name}.md").read_text() for name in ("phases", "endpoints")
    )
    for name in ("frequencies", "rows", "text", "distillation"):
        assert [key for key in keys[name] if f"`{key}`" not in phases] == []
    for name in ("benchmark", "harness"):
        assert set(re.findall(rf"^\| `{name}\.(\w+)`", endpoints, re.MULTILINE)) == set(keys[name])


def test_the_number_recipes_reference_lists_exactly_the_schemas_keys():
    page = (ROOT / "docs" / "numbers.md").read_text().partition("| Key |")[2].partition("## ")[0]
    cells = " ".join(line.split("|")[1] for line in page.splitlines() if line.startswith("| `"))
    assert set(re.findall("`(.+?)`", cells)) == set(recipe_keys(Experiment))


def test_the_guides_language_pack_and_problem_file_are_read(tmp_path):
    page = (ROOT / "docs" / "your-own-model.md").read_text()
    for kind in ("yaml", "csv"):
        (tmp_path / f"own.{kind}").write_text(page.partition(f"```{kind}\n")[2].partition("```")[0])
    assert load_pack(str(tmp_path / "own.yaml")).name == "spanish"
    answers = {one.answer.values for one in read_problems(str(tmp_path / "own.csv"))}
    assert answers == {("168",), ("2", "5", "9"), ("$x^2 + 2x + 1$",)}


def test_every_command_is_a_documented_function():
    page = (ROOT / "docs" / "commands.md").read_text()
    commands = {command.callback.__name__ for command in app.registered_commands}
    assert set(recovery.__all__) == commands | {
        "numbers",
        "grade",
        "InputError",
        "StageFailed",
        "Method",
        "Grpo",
        "Endpoint",
        "Model",
        "Text",
    }
    for name in recovery.__all__:
        assert getattr(recovery, name).__doc__
        assert f"`{name}`" in page.partition("## Python")[2]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_recipe_key_that_a_page_names_exists(page):
    known = {
        *dotted_keys(recipe_class(StudyRecipe)),
        *dotted_keys(RepairRecipe),
        *dotted_keys(Experiment),
    }
    sections = {key.partition(".")[0] for key in known if "." in key}
    # The user names what lies within these.
    free = ("corpus.sources.", "rescue.sources.", "repair.phases.", "repair.held_out.")
    free += ("evaluation.tests.", "probe.sft")
    named = re.findall(r"(?:`|--set '?)([a-z_0-9]+(?:\.[a-z_]+)+)(?=[`=:])", page.read_text())
    keys = [key for key in named if key.partition(".")[0] in sections and not FILE.search(key)]
    assert [key for key in keys if key not in known and not key.startswith(free)] == []


def test_every_recipe_that_a_page_shows_is_accepted(tmp_path):
    blocks = [
        one for page in PAGES for one in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)
    ]
    # The guide's language pack and the plug-in's recipe have tests of their own.
    recipes = [block for block in blocks if not re.search("^(name|imitation):", block, re.M)]
    assert len(recipes) > 5
    for block in recipes:
        path = tmp_path / "shown.yaml"
        path.write_text(block if "extends:" in block else f"extends: h51\n{block}")
        load_recipe(path)


def test_links_between_pages_lead_somewhere():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall("^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"


@pytest.mark.parametrize("page", ["docs/smollm2.md", "README.md"])
def test_the_smollm2_study_is_quoted_from_its_report(page):
    text, report = ((ROOT / name).read_text() for name in (page, "docs/smollm2/report.md"))
    rows = re.findall(r"^\| (?:Before|After \w+) \|.*", text, re.MULTILINE)[:3]
    assert len(rows) == 3
    assert set(rows) <= set(report.splitlines())
