import csv
import json
import xml.etree.ElementTree as ElementTree

import matplotlib
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from evals.report import escapes as escaping
from evals.report import report
from tests.evals.synthetic_run import SyntheticRun

pytestmark = pytest.mark.slow

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"\\`*_[]()<>|~$#&!-+=:.1a \n", "&lt;", "<b>", "```", "---", "1. ", "www.", "http://"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=10).map("".join)
METHOD = r"_a|b $\frac$ <i>&%"
NAME = "</title><h1>*name* [x](y)\x1b[31m"
NOTE = "# note\n| a |\n![x](y) \\input{z}"
COMPLETION = "=1+1\n```\n<script>x</script>\x00"


def inline_text(token):
    assert {child.type for child in token.children} <= {"text"}
    return "".join(child.content for child in token.children)


@given(TEXTS)
@example("snake_case and __bold__")
@example("+ item")
@example("-- -")
@example("1) item")
def test_markdown_reads_back_as_the_same_plain_text(text):
    plain = escaping.one_line(text).strip()
    tokens = PARSER.parse(escaping.markdown(text))
    if plain:
        assert [token.type for token in tokens] == ["paragraph_open", "inline", "paragraph_close"]
        assert inline_text(tokens[1]) == plain
    table = PARSER.parse(f"| {escaping.markdown(text)} | b |\n| --- | --- |")
    assert [inline_text(token) for token in table if token.type == "inline"] == [plain, "b"]


@given(TEXTS)
def test_no_text_escapes_its_fence(text):
    (token,) = PARSER.parse(escaping.markdown_block(text))
    assert (token.type, token.content) == ("fence", text + "\n")


@pytest.mark.parametrize("cell", ["=A1", " =A1", "\n+A1", "-1+1", "@SUM(A1)", "＝A1", "-5; 3"])
def test_a_formula_is_marked_as_text(cell):
    assert escaping.csv_cell(cell) == "'" + cell


@pytest.mark.parametrize("cell", ["-5", " -12.5", "12", "3 + 4 =", ""])
def test_numbers_and_plain_text_are_left_alone(cell):
    assert escaping.csv_cell(cell) == cell


def test_latex_has_no_command_but_its_own():
    assert escaping.latex("\\x{a}_50% & $1^2$ ~#\n\n[−") == (
        r"\textbackslash{}x\{a\}\_50\% \& \$1\textasciicircum{}2\$ \textasciitilde{}\#  {[}$-$"
    )


def test_control_characters_are_spelled_out():
    assert escaping.visible("ż\x1b[0m\u202e\ud800\n") == "ż\\x1b[0m\\u202e\\ud800\n"


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    study = SyntheticRun(NAME, NOTE, 20, after={METHOD: (0.7, 0.7)}, completion=COMPLETION)
    study.pretrained = False
    # A user's own settings must not hand the text to TeX.
    with matplotlib.rc_context({"text.usetex": True}):
        report(study.write(folder / "run"), bundle=folder / "bundle")
    return folder / "bundle"


def test_markdown_report_holds_users_text_as_text(hostile):
    tokens = PARSER.parse((hostile / "report.md").read_text())
    inline = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inline} == {"text", "strong_open", "strong_close"}
    assert "html_block" not in {token.type for token in tokens}
    texts = {token.content for token in inline}
    assert {METHOD, escaping.one_line(NAME), " " + escaping.one_line(NOTE)} <= texts
    assert escaping.visible(COMPLETION) + "\n" in {token.content for token in tokens}


def test_figures_hold_a_methods_name_as_text(hostile):
    for name in ("forest", "recovery"):
        svg = ElementTree.parse(hostile / "figures" / f"{name}.svg")
        assert METHOD in " ".join(node.text for node in svg.findall(".//{*}text"))


def test_tables_hold_users_text_as_text_and_json_holds_it_exactly(hostile):
    table = (hostile / "table.tex").read_text()
    assert rf"After {escaping.latex(METHOD)} & 70.0\% & 70.0\%" in table
    assert "\\input" not in table
    with next((hostile / "results").iterdir()).open(encoding="utf-8-sig", newline="") as file:
        completions = {row["completion"] for row in csv.DictReader(file)}
    assert completions == {"'" + escaping.visible(COMPLETION)}
    found = json.loads((hostile / "report.json").read_text())
    assert (found["name"], found["note"], list(found["methods"])) == (NAME, NOTE, [METHOD])
    assert found["samples"][0]["before"]["subject"]["completion"] == COMPLETION


def test_terminal_summary_holds_users_text_as_text(hostile, capsys):
    from recovery.cli.report import print_findings

    print_findings(json.loads((hostile / "report.json").read_text()) | {"note": "[bold]x[/]"})
    out = capsys.readouterr().out
    assert "[bold]x[/]" in out
    assert "[x](y)\\x1b[31m" in out
