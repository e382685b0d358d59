import json

import pytest

from evals.report import report
from tests.evals.synthetic_run import SyntheticRun

# Each one's subject before, both arms after, and tokens. The study lost 30 points.
VARIANTS = {
    "weak": (0.3, (0.35, 0.6), 1000),
    "harmful": (0.3, (0.3, 0.3), 2000),
    "extended": (0.4, (0.65, 0.65), 3000),
}


def test_the_cheapest_way_beats_the_reference_on_the_studys_own_deficit_with_no_guard_fired(
    tmp_path,
):
    run = SyntheticRun(items=200, after={"sft": (0.7, 0.7)})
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
    found = report(tmp_path)["variants"]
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
    assert shares == pytest.approx([1 / 3, 1 / 6, 1, 1, 1]) and found["level"] == pytest.approx(
        0.99
    )
    assert found["sentence"].endswith("takes 3k tokens: extended, extended.")
