"""The three report files, the bundle and the command."""

import html
import json
import re
import shutil

import pytest
import yaml
from markdown_it import MarkdownIt

from data_gen.base.format_version import FORMAT_VERSION
from data_gen.items import ProbeSettings
from data_gen.problems import ProblemSettings
from evals.report import report
from evals.report.content import gather
from evals.results import read_results
from evals.run_folder.reader import read_run_folder
from evals.run_folder.record import record_analysis
from tests.evals.synthetic_run import STEADY, SyntheticRun, edit, stage_file, write

pytestmark = pytest.mark.slow

FILES = ("report.html", "report.md", "report.json")
NEWER = {"format_version": FORMAT_VERSION + 1}


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def name_local_paths(folder):
    recipe = {
        "base": "/srv/private files/model/",
        "tokenizer": "~ann/private/apt4",
        "transplant": {"method": "fvt", "text": ["C:\\private\\a.txt", "data/b.txt"]},
    }
    warnings = ["See /srv/private files/model/, and /srv/private/sums.csv, row 3; 1/2 is fine."]
    edit(folder / "study.json", lambda study: study | {"recipe": recipe, "warnings": warnings})
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    earlier = {"verdict": "refuted", "headline": "It fell short."}
    write(folder / "earlier/1/report.json", earlier | {"cautions": ["See /srv/private/sums.csv."]})


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("built")
    study = SyntheticRun(items=20, checkpoints=(5,), rescue=((0.4, 0.6), (0.6, 0.7)), sweep=True)
    folder = study.write(root / "run")
    earlier = stage_file(folder, "probe.sft.subject.0", "")
    shutil.copytree(earlier, folder / "stages" / "probe.sft.subject.0-000000000000")
    name_local_paths(folder)
    record_analysis(folder, {"methods": ["sft", "grpo"], "seeds": [0]})
    return folder, root / "bundle", report(folder, bundle=root / "bundle")


def test_the_json_returned_is_the_json_written(built):
    folder, _, found = built
    assert json.loads((folder / "report.json").read_text()) == found
    assert found["format_version"] == FORMAT_VERSION
    assert {"subject_accuracy", "deficit", "ci", "ci_prompts", "sign_test_p"} < {*found["before"]}
    assert {"after", "recovered_share", "guards"} < {*found["methods"]["sft"]}
    assert not list(folder.glob(".report*"))


def test_markdown_and_html_hold_the_same_tables(built):
    def cells(page):
        found = re.findall(r"<t[dh](?: [^>]*)?>(.*?)</t[dh]>", page, re.S)
        found = [re.sub(r"<small>(.*?)</small>", r"(\1)", cell) for cell in found]
        return [" ".join(html.unescape(re.sub("<[^>]*>", "", cell)).split()) for cell in found]

    folder = built[0]
    page = cells((folder / "report.html").read_text())
    assert "30.0%" in page
    assert page == cells(MarkdownIt().enable("table").render((folder / "report.md").read_text()))


def test_the_bundle_holds_no_weights_and_all_that_a_paper_needs(built):
    folder, bundle, _ = built
    assert list(folder.rglob("*.safetensors"))
    assert not [path for path in bundle.rglob("*") if path.name in ("model", "checkpoints")]
    assert len(list(bundle.glob("stages/*/manifest.json"))) == len(list(folder.glob("stages/*")))
    for name in ("forest", "accuracies", "recovery", "by-task", "training-1"):
        assert (bundle / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert "</svg>" in (bundle / "figures" / f"{name}.svg").read_text()
    assert r"Before & 30.0\% & 60.0\% & $-$30.0 (" in (bundle / "table.tex").read_text()
    (sheet,) = (bundle / "results").glob("probe.subject-*.csv")
    assert read_results(sheet).accuracy == pytest.approx(0.3)


def test_the_bundle_holds_no_absolute_path(built):
    _, bundle, found = built
    assert [path for path, content in snapshot(bundle).items() if b"private" in content] == []
    recipe = yaml.safe_load((bundle / "recipe.yaml").read_text())
    assert recipe == json.loads((bundle / "study.json").read_text())["recipe"]
    assert (recipe["base"], recipe["transplant"]["text"]) == ("…/model", ["…/a.txt", "data/b.txt"])
    assert found["warnings"] == ["See …/model, and …/sums.csv, row 3; 1/2 is fine."]


def test_the_bundle_rebuilds_the_same_report(built, cli, tmp_path):
    folder, bundle, found = built
    moved = shutil.copytree(bundle, tmp_path / "moved")
    for name in FILES:
        (moved / name).unlink()
    outcome = cli("report", moved, "--json")
    assert (outcome.code, json.loads(outcome.out)) == (0, found)
    assert len(found["record"]["attempts"]) == 1
    for name in FILES:
        assert (moved / name).read_bytes() == (folder / name).read_bytes()
        assert (bundle / name).read_bytes() == (folder / name).read_bytes()


@pytest.mark.parametrize("target", ["bundle", "run", "run/recipe.yaml"])
def test_a_bundle_overwrites_nothing(built, cli, target):
    root = built[0].parent
    earlier = snapshot(root)
    outcome = cli("report", built[0], "--bundle", root / target)
    assert outcome.code == 2
    assert "already holds" in outcome.err or "is a file" in outcome.err
    assert snapshot(root) == earlier


def test_a_sparse_study_renders_and_the_command_sums_it_up(cli, tmp_path):
    sparse = {"base": None, "pretrained": False, "bits_per_byte": False}
    SyntheticRun(items=20, after={"sft": (0.3, 0.3)}, **sparse, **STEADY).write(tmp_path)
    outcome = cli("report", tmp_path)
    out = " ".join(outcome.out.split())
    assert "Made-up outcomes" in out
    assert "Before 30.0% 60.0% −30.0" in out
    assert "Verdict: inconclusive" in out
    assert "damage (blocks support) fired for SFT" in out
    assert str(tmp_path / "report.html") in out
    page = (tmp_path / "report.html").read_text()
    for gap in ("no base model", "No checkpoints", "no held-out text", "bare transplant"):
        assert gap in page
    assert "given as checkpoints" not in page


def set_stage(name, path):
    return lambda study: study | {"stages": study["stages"] | {name: path}}


def without_problem(rows):
    return [{key: row[key] for key in row if key != "problem"} for row in rows]


@pytest.mark.parametrize(
    ("stage", "file", "change", "message"),
    [
        (None, "study.json", None, "is not a run folder: it has no study.json"),
        (None, "study.json", lambda _: NEWER, f"version {FORMAT_VERSION + 1}.*Upgrade"),
        (None, "study.json", set_stage("sft.subject.0", None), "unfinished.*: sft.subject.0"),
        (None, "study.json", set_stage("corpus", "stages/../.."), "stages.corpus"),
        (None, "study.json", lambda s: s | {"methods": ["dpo"]}, "declares dpo"),
        (None, "study.json", lambda s: s | {"models": s["models"][:-1]}, "0 models.*comparator"),
        ("probe.base", "manifest.json", None, "Missing stages: probe.base"),
        ("probe.base", "manifest.json", lambda m: m | NEWER, "Upgrade"),
        ("sft.subject.0", "problems.json", None, "Cannot read .*problems.json"),
        ("sft.subject.0", "training.json", lambda t: t | {"tokens": None}, "training.json: tokens"),
        ("sft.subject.0", "metrics.jsonl", lambda rows: [*rows, {}], "line 21: step"),
        ("probe.sft.subject.0", "results.jsonl", without_problem, "no column 'problem'"),
        ("probe.sft.subject.0", "results.jsonl", lambda rows: rows[1:], "item '0'.* is not in"),
        ("probe.base", "results.jsonl", lambda rows: rows[1:], "item '0'.* is not in"),
    ],
)
def test_a_faulty_folder_is_refused_and_left_alone(cli, tmp_path, stage, file, change, message):
    SyntheticRun(items=20).write(tmp_path)
    (tmp_path / "report.md").write_text("the earlier report")
    path = stage_file(tmp_path, stage, file) if stage else tmp_path / file
    edit(path, change) if change else path.unlink()
    earlier = snapshot(tmp_path)
    outcome = cli("report", tmp_path)
    assert outcome.code == 2
    assert re.search(message, outcome.err), outcome.err
    assert snapshot(tmp_path) == earlier


def test_a_missing_folder_is_refused(tmp_path):
    with pytest.raises(ValueError, match="there is no such folder"):
        report(tmp_path / "absent")


def test_an_unused_gsm8k_stage_is_listed_with_its_accuracy(tmp_path):
    run = SyntheticRun(items=20)
    run.write(tmp_path)
    rows = [{"item": f"gsm8k-{n}", "format": "gsm8k", "correct": n < 3} for n in range(4)]
    run.stage("gsm8k.sft.subject.0", {"results.jsonl": rows})
    (attempt,) = gather(read_run_folder(tmp_path))["record"]["attempts"]
    assert (attempt["stage"], attempt["accuracy"]) == ("gsm8k.sft.subject.0", 0.75)


@pytest.mark.parametrize("fixed", [False, True])
def test_fixed_shots_get_a_caution_and_are_not_the_standard_probe(tmp_path, fixed):
    SyntheticRun(items=320, after={}).write(tmp_path)
    asked = {"problems": ProblemSettings(), "probe": ProbeSettings(items=320, fixed_shots=fixed)}

    def change(study):
        study["recipe"] |= {key: one.model_dump(mode="json") for key, one in asked.items()}
        return study

    edit(tmp_path / "study.json", change)
    found = gather(read_run_folder(tmp_path))
    assert any("intervals too narrow" in caution for caution in found["cautions"]) == fixed
    assert found["first_items"]["is_standard_probe"] != fixed
