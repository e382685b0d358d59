import json

import pytest

from evals.report import report
from evals.report.content import gather
from evals.report.sections.variants import variant_table
from evals.run_folder.reader import read_run_folder
from tests.evals.synthetic_run import STEADY, SyntheticRun, edit, stage_file

pytestmark = pytest.mark.slow

# Each has its subject's accuracy before, both arms' after, and tokens. The study lost 30 points.
VARIANTS = {
    "weak": (0.3, (0.35, 0.6), 1000),
    "harmful": (0.3, (0.3, 0.3), 2000),
    "extended": (0.4, (0.65, 0.65), 3000),
}


def write_variants(tmp_path, **settings):
    run = SyntheticRun(after={"sft": (0.7, 0.7)}, **settings)
    study = json.loads((run.write(tmp_path) / "study.json").read_text()) | {"variants": {}}
    before = {one["arm"]: one for one in run.models if one["role"] == "before"}
    for name, (start, after, tokens) in VARIANTS.items():
        run.models, run.after, run.budget = list(before.values()), {name: after}, tokens
        if start != run.before[0]:
            probe = run.stage(
                f"probe.{name}", {"results.jsonl": run.results(start), "bits_per_byte.json": {}}
            )
            run.models[0] = before["subject"] | {"probe": probe}
        run.post_train(name)
        methods = {name: {"is_plain": True}}
        study["variants"][name] = {
            "budget_tokens": tokens,
            "method_entries": methods,
            "models": run.models,
        }
    (tmp_path / "study.json").write_text(json.dumps(study | {"stages": run.stages}))
    return tmp_path


def test_the_cheapest_way_beats_the_reference_on_the_studys_own_deficit_with_no_guard_fired(
    tmp_path,
):
    found = report(write_variants(tmp_path, items=200, **STEADY))["variants"]
    shown = [
        (row["variant"], row["tokens"], row["doubts"], row["beats_reference"])
        for row in found["rows"]
    ]
    assert shown == [
        ("extended", 0, [], False),
        ("weak", 1000, [], False),
        ("harmful", 2000, ["damage"], False),
        ("extended", 3000, [], True),
        (None, 50_000, [], True),
    ]
    shares = [row["recovered_share"]["estimate"] for row in found["rows"]]
    assert shares == pytest.approx([1 / 3, 1 / 6, 1, 1, 1])
    assert found["level"] == pytest.approx(0.99)
    assert found["sentence"].endswith("takes 3k tokens: extended, extended.")


def test_a_row_with_one_seed_is_never_the_cheapest_way(tmp_path):
    found = gather(read_run_folder(write_variants(tmp_path, items=200)))
    rows = found["variants"]["rows"]
    assert [row["seeds"] for row in rows] == [None, 1, 1, 1, 1]
    assert rows[-1]["recovered_share"]["ci"][0] > found["reference"]
    assert not any(row["beats_reference"] for row in rows)
    assert found["variants"]["sentence"].startswith("No variant is shown")
    marks = [row[0].detail for row in variant_table(found["variants"]).rows]
    assert marks == ["", "one seed", "damage, one seed", "one seed", "one seed"]


def test_regraded_completions_count_in_a_variant_and_once_where_shared(tmp_path):
    write_variants(tmp_path, items=20)
    for stage in ("probe.weak.subject.0", "probe.comparator"):
        edit(stage_file(tmp_path, stage, "manifest.json"), lambda m: m | {"grader": 1})
        edit(
            stage_file(tmp_path, stage, "results.jsonl"),
            lambda rows: [rows[0] | {"completion": " none"}, *rows[1:]],
        )
    (warning,) = gather(read_run_folder(tmp_path))["warnings"]
    assert "and 2 of the stored completions" in warning
