"""A transplant method is one file, from which its flags, keys, checks and records all follow."""

import json
import subprocess
import sys

import pytest
import torch

from recovery.arms.transplant import methods
from recovery.arms.transplant.method import TransplantMethod, setting
from tests.recovery import tiny
from tests.recovery.arms.test_transplant import HEAD, routes, tensors

SHRUNK = """
from recovery.arms.transplant.method import TransplantMethod, setting


class Shrunk(TransplantMethod):
    route, meaning = "shrunk", "a share of the mean row"
    reads_text = True

    kept_share: float = setting(0.5, "How much of the mean row a new row gets.", gt=0, le=1)

    def prepare(self):
        self.warnings.append(f"It read {len(list(self.documents))} documents.")

    def rows(self, table, tokens):
        return (self.kept_share * table.mean).expand(len(tokens), -1)


METHOD = Shrunk
"""
# Methods are listed as the program starts, so it gets a process of its own.
SESSION = """
import contextlib, io, json, sys
from recovery.arms.transplant import methods

methods.__path__.append("more_methods")
import recovery
from recovery.cli import main


def command(line):
    sys.argv, shown = ["recovery", *line.split()], io.StringIO()
    with contextlib.redirect_stdout(shown), contextlib.redirect_stderr(shown):
        with contextlib.suppress(SystemExit):
            main()
    return " ".join(shown.getvalue().replace("│", " ").split())


found = {"help": command("transplant --help")}
found["imported by help"] = sorted({"torch", "numpy"} & set(sys.modules))
recovery.transplant("base", "new", "python", method="shrunk", text="a.txt", kept_share=0.25)
start = "transplant base --tokenizer new --out command"
found["too large"] = command(f"{start} --method shrunk --text a.txt --kept-share 2")
found["no text"] = command(f"{start} --method shrunk")
found["unread"] = command(f"{start} --kept-share 0.25")
found["shown"] = command(f"{start} --method shrunk --text a.txt --kept-share 0.25")
found["fvt"] = recovery.transplant("base", "new", "fvt")
recovery.run("recipe.yaml", out="run", only="transplant")
with open("found.json", "w") as file:
    json.dump(found, file)
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("new_method")
    (root / "more_methods").mkdir()
    (root / "more_methods" / "shrunk.py").write_text(SHRUNK)
    tiny.save_model(root / "base", tied=False)
    tiny.save_tokenizer(root / "new", "sentencepiece", tiny.POLISH)
    (root / "a.txt").write_text("One document.\n")
    recipe = {
        "base": "base",
        "tokenizer": "new",
        "transplant": {"method": "shrunk", "kept_share": 0.25, "text": "a.txt"},
    }
    (root / "recipe.yaml").write_text(json.dumps(recipe))
    subprocess.run([sys.executable, "-c", SESSION], cwd=root, check=True)
    return root


@pytest.fixture(scope="module")
def found(root):
    return json.loads((root / "found.json").read_text())


@pytest.mark.slow
def test_python_the_command_and_a_recipe_make_the_same_model(root):
    (stage,) = root.glob("run/stages/transplant-*")
    mean = tensors(root / "base")[HEAD].mean(0)
    for folder in (root / "python", root / "command", stage / "model"):
        new = [row["id"] for row in routes(folder) if row["route"] == "shrunk"]
        torch.testing.assert_close(tensors(folder)[HEAD][new], mean.expand(len(new), -1) / 4)
        summary = json.loads((folder / "transplant.json").read_text())
        assert (summary["method"], summary["kept_share"]) == ("shrunk", 0.25)
        assert summary["routes"]["shrunk"] == len(new) > 20
        assert summary["warnings"] == ["It read 1 documents."]
    choices = json.loads((stage / "manifest.json").read_text())["settings"]["choices"]
    assert choices == {"method": "shrunk", "byte_twins": "mean", "seed": 0, "kept_share": 0.25}


@pytest.mark.slow
def test_the_command_explains_it_without_slow_imports(found):
    assert "shrunk, a share of the mean row" in found["help"]
    assert "--kept-share" in found["help"] and "How much of the mean row" in found["help"]
    assert "Only focus or shrunk reads it" in found["help"]
    assert found["imported by help"] == []
    assert "shrunk a share of the mean row" in found["shown"]


@pytest.mark.slow
def test_its_needs_are_checked_and_other_methods_are_untouched(found):
    assert "kept_share is 2.0" in found["too large"]
    assert "shrunk needs text" in found["no text"]
    assert "only the method shrunk reads kept_share" in found["unread"]
    assert "kept_share" not in found["fvt"] and "shrunk" not in found["fvt"]["routes"]


def test_two_methods_cannot_give_one_key_two_meanings(monkeypatch):
    class Other(TransplantMethod):
        anchors: int = setting(3, "Something else.")

    monkeypatch.setitem(methods.by_name(), "other", Other)
    with pytest.raises(TypeError, match="both have a setting anchors"):
        methods.own_settings()
