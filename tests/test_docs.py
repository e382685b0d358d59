import json
import re
import shutil
from pathlib import Path

import pytest

import recovery
from data_gen.base.validation import dotted_keys
from data_gen.languages import load_pack
from data_gen.own.reading import read_problems
from docs import reference
from evals.report.bundle import latex_table
from recovery.cli import app
from recovery.numbers.settings import Experiment
from recovery.recipe.loader import load_recipe
from recovery.recipe.repair import RepairRecipe
from recovery.recipe.sections import recipe_class
from recovery.recipe.study import StudyRecipe

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FILE = re.compile(r"\.(jsonl?|yaml|md|py|html|csv|svg|txt|safetensors)$")
INTERVAL = re.compile(r"[−+]?[\d.]+%? \([−+]?[\d.]+%? to [−+]?[\d.]+%?")
RECIPES = [recipe_class(StudyRecipe), recipe_class(RepairRecipe), Experiment]


def test_the_generated_pages_are_up_to_date():
    stale = [path.name for path, text in reference.pages().items() if path.read_text() != text]
    assert stale == [], "run `make docs`"


def test_every_recipe_key_is_in_the_reference():
    page = (ROOT / "docs" / "keys.md").read_text()
    keys = [key for recipe in RECIPES for key in dotted_keys(recipe)]
    assert [key for key in keys if f"`{key}`" not in page and f"## {key}\n" not in page] == []


def test_every_recipe_key_has_a_description():
    keys = [one for recipe in RECIPES for one in reference.keys_of(recipe).items()]
    assert [name for name, key in keys if not key.description] == []


def test_every_argument_and_flag_has_a_description():
    commands = reference.commands().items()
    bare = [
        (name, one.name) for name, command in commands for one in command.params if not one.help
    ]
    assert bare == []


def test_the_guides_language_pack_and_problem_file_are_read(tmp_path):
    page = (ROOT / "docs" / "study.md").read_text()
    for kind in ("yaml", "csv"):
        (tmp_path / f"own.{kind}").write_text(page.partition(f"```{kind}\n")[2].partition("```")[0])
    assert load_pack(str(tmp_path / "own.yaml")).name == "spanish"
    answers = {one.answer.values for one in read_problems(str(tmp_path / "own.csv"))}
    assert answers == {("168",), ("2", "5", "9"), ("$x^2 + 2x + 1$",)}


def test_every_command_is_a_documented_function():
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_recipe_key_that_a_page_names_exists(page):
    known = {key for recipe in RECIPES for key in dotted_keys(recipe)}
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


@pytest.mark.slow
def test_the_published_study_is_rebuilt_and_quoted_from_its_bundle(tmp_path):
    bundle = ROOT / "results/smollm2-1.7b"
    recovery.report(shutil.copytree(bundle, tmp_path / "bundle"))
    report = (tmp_path / "bundle/report.md").read_text()
    assert INTERVAL.findall(report) == INTERVAL.findall((bundle / "report.md").read_text())
    for page, end in (("README.md", "## The demo"), ("docs/smollm2.md", "## Checking it")):
        text = " ".join((ROOT / page).read_text().partition(end)[0].split())
        quoted = INTERVAL.findall(text) + re.findall(r"\| [\d.]+% \| [\d.]+% \|", text)
        assert len(quoted) > 8
        assert [figure for figure in quoted if figure not in report] == []


def test_the_published_table_is_that_of_the_published_report():
    bundle = ROOT / "results/smollm2-1.7b"
    report = json.loads((bundle / "report.json").read_text())
    assert (bundle / "table.tex").read_text() == latex_table(report)
