"""Named chains of steps in the report: their labels, budgets, sweeps and curves."""

import pytest

from evals.report.as_markdown import as_markdown
from evals.report.content import gather
from evals.report.sections import compose
from evals.report.sections.budget import budgets
from evals.report.sections.choices import choices
from evals.report.sections.setup import setup
from evals.run_folder.reader import read_run_folder
from tests.evals.synthetic_run import STEADY, SyntheticRun, edit, stage_file

pytestmark = pytest.mark.slow

CHAINS = {"warm": {"sft": 0.3, "grpo": 0.7}, "read": {"frequencies": 0.1, "sft": 0.9}}


def write_chains(folder, **settings):
    """The chain `warm` is in the verdict, and `read` is not."""
    after = {"sft": (0.7, 0.7), "warm": (0.7, 0.7), "read": (0.3, 0.6)}
    study = SyntheticRun(items=40, after=after, chains=CHAINS, exploratory=("read",), **settings)
    return study.write(folder)


def texts(table):
    return [list(map(str, row)) for row in table.rows]


@pytest.fixture(scope="module")
def chained(tmp_path_factory):
    settings = {"sweep": True, "checkpoints": (10,), "wordings": {"warm.grpo": "probe"}}
    run = read_run_folder(write_chains(tmp_path_factory.mktemp("chains"), **settings, **STEADY))
    return gather(run), run


def test_a_chain_outside_the_verdict_is_labelled_like_any_exploratory_method(chained):
    found, run = chained
    verdicts = {name: method["verdict"] for name, method in found["methods"].items()}
    assert verdicts == {"sft": "supported", "warm": "supported", "read": None}
    assert found["verdict"] == "supported" and "read" not in found["headline"]
    assert "read is exploratory: the verdict does not cover it." in found["cautions"]
    text = as_markdown(compose(found, run))
    assert "Exploratory, outside the verdict\n\n|  | read (exploratory) |" in text
    assert "| After read (exploratory) |" in text and "| After warm |" in text


def test_the_set_up_gives_each_steps_budget_and_wordings(chained):
    found, run = chained
    assert (
        "warm: 2 seeds, first SFT for up to 15,000 tokens, on wordings other than the probe's; "
        "then GRPO for up to 35,000 tokens, on the probe's own wordings."
    ) in dict(setup(found, run).blocks[0].rows)["Post-training"]
    assert found["wordings"] == {"sft": "training", "warm": "both", "read": "training"}


def test_each_steps_tokens_are_shown_and_add_up_to_the_chains(chained):
    found, run = chained
    methods, steps = map(texts, budgets(found, run))
    assert methods[1] == ["warm", "50,000 (100.0% used)", "45,000 (90.0% used)", "24,690"]
    assert steps[:3] == [
        ["warm: SFT", "15,000", "15,000 (100.0% used)", "13,500 (90.0% used)", "12,345"],
        ["warm: GRPO", "35,000", "35,000 (100.0% used)", "31,500 (90.0% used)", "12,345"],
        [
            "read (exploratory): frequencies",
            *("5,000", "5,000 (100.0% used)", "not trained", "no sweep"),
        ],
    ]
    spending = found["spending"]["warm"]
    assert [step["most_tokens"] for step in spending["steps"].values()] == [15_000, 35_000]
    assert spending["sweep"] is None and spending["steps"]["grpo"]["sweep"]["tokens"] == 12_345
    assert "steps" not in found["spending"]["sft"]


def test_each_step_has_its_own_sweep_and_chart(chained):
    found, run = chained
    (sweeps,) = choices(found, run)
    chosen = [row[0] for row in texts(sweeps.blocks[0]) if "chosen" in row[1]]
    assert chosen == ["SFT", "warm: SFT", "warm: GRPO", "read (exploratory): SFT"]
    captions = {chart.title: chart.caption for chart in compose(found, run).charts()}
    assert captions["warm: SFT"].startswith("Loss") and "reward" in captions["warm: GRPO"]


def test_a_curve_counts_the_tokens_of_the_steps_before(chained):
    curves = {
        name: [one["tokens"] for one in curve] for name, curve in chained[0]["curves"].items()
    }
    assert curves["warm"] == [15_000, 32_500, 50_000]
    assert curves["read"] == [27_500, 50_000]


def test_a_first_step_that_overspends_or_leaks_makes_its_chain_invalid(tmp_path):
    write_chains(tmp_path)
    overspent = stage_file(tmp_path, "warm.sft.subject.0", "training.json")
    edit(overspent, lambda facts: facts | {"tokens": 15_001})
    leaked = stage_file(tmp_path, "read.frequencies.subject.0", "problems.json")
    edit(leaked, lambda problems: [*problems, "probe:3"])
    run = read_run_folder(tmp_path)
    found = gather(run)
    assert found["verdict"] == "invalid"
    assert [len(method["faults"]) for method in found["methods"].values()] == [0, 1, 1]
    first_step = texts(budgets(found, run)[1])[0]
    assert first_step[:3] == ["warm (invalid): SFT", "15,000", "15,001 (1 over the cap)"]
