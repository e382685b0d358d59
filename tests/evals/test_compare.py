import json
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.parquet
import pytest
from pytest import approx

from data_gen.base.errors import InputError
from evals.compare import compare
from evals.results import Pair, read_results
from tests.evals.outcomes import SETTINGS, judged, noisy_pair, results, save, save_pair

BEFORE = noisy_pair(1, 0.35, 0.6, items=40)
HEADER = "item,format,correct,prompt\n"
ROWS = "a,en,1,1+1\na,pl,0,1+1\nb,en,1,2+2\n"


@pytest.fixture
def published(cases):
    return cases / "published" / "subject.csv", cases / "published" / "comparator.csv"


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_pair(tmp_path / "before", BEFORE)
    runs = {
        name: [noisy_pair(start + seed, 0.65, 0.7, items=40) for seed in range(3)]
        for name, start in (("grpo", 10), ("sft-lora", 20))
    }
    for name, pairs in runs.items():
        for seed, both in enumerate(pairs):
            save_pair(tmp_path / f"{name}-{seed}", both)
    return runs


def files(folder):
    return f"{folder}/subject.csv", f"{folder}/comparator.csv"


def test_the_published_figures_come_out(cli, published):
    before = json.loads(cli("compare", "--before", *published, "--json").out)["before"]
    assert (before["subject_accuracy"], before["comparator_accuracy"]) == (428 / 900, 465 / 900)
    figures = [before["deficit"], *before["ci_prompts"], before["sign_test_p"]]
    assert [round(figure, 4) for figure in figures] == [-0.0411, -0.0645, -0.0177, 0.0008]
    text = cli("compare", "--before", *published).out
    assert all(figure in text for figure in ("-0.0411", "(-0.0645, -0.0177)", "p = 0.0008"))


@pytest.mark.slow
def test_compare_imports_no_torch(published):
    command = [sys.executable, "-X", "importtime", "-m", "recovery", "compare", "--before"]
    run = subprocess.run([*command, *published], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "pyarrow" in imported and not imported & {"torch", "transformers", "matplotlib"}


@pytest.mark.slow
def test_patterns_find_methods_and_seeds(cli, study):
    arguments = ["compare", "--before", *files("before"), "--after", *files("{method}-{seed}")]
    found = json.loads(cli(*arguments, "--json").out)
    assert list(found["methods"]) == ["grpo", "sft-lora"]
    expected = judged(BEFORE, *study["grpo"], settings=SETTINGS).methods["sft"]
    assert found["methods"]["grpo"]["recovered_share"]["ci"] == list(expected.recovered_share.ci)
    listed = {name: [files(f"{name}-{seed}") for seed in range(3)] for name in study}
    assert compare(files("before"), listed) == found
    assert f"Verdict: {found['verdict']}" in cli(*arguments).out


def test_one_seed_is_printed_with_no_test_and_no_verdict(cli, study):
    out = cli("compare", "--before", *files("before"), "--after", *files("grpo-0")).out
    assert "no test applies" in out and "Verdict: inconclusive" in out
    assert "Train it with at least 3 seeds." in out


def test_the_files_from_before_are_no_method(study):
    assert "before" not in compare(files("before"), files("{method}"))["methods"]


@pytest.mark.parametrize(
    ("after", "message"),
    [
        (files("grpo-*"), "are the same method and seed"),
        (files("none-{seed}"), "No file"),
        (("grpo-{seed}/subject.csv", "grpo-0/comparator.csv"), "Write it in both"),
        (("{method}-0/subject.csv", "{method}-lora-0/comparator.csv"), "has no partner"),
        ({"grpo": [files("grpo-0")] * 3}, "is given 3 times"),
        ({"grpo": files("grpo-0")}, "takes two files"),
    ],
)
def test_runs_that_do_not_pair_up_are_refused(study, after, message):
    with pytest.raises(InputError, match=message):
        compare(files("before"), after)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--after", *files("grpo-0"), "--after", *files("grpo-1")], "--after is given 2 times"),
        (["--reference", "47"], "such as 0.47"),
        (["--reference", "nan"], "reference is nan"),
        (["--filter", "none"], "Leave out --filter"),
    ],
)
def test_bad_options_exit_with_two(cli, study, extra, message):
    outcome = cli("compare", "--before", *files("before"), *extra)
    assert (outcome.code, outcome.out) == (2, "") and message in outcome.err


def test_row_order_letter_case_and_kind_of_file_change_no_digit(tmp_path):
    generator = np.random.default_rng(0)
    models = [
        results(generator.random(120) < p, answer_logprob=-generator.random(120))
        for p in (0.3, 0.6, 0.7, 0.7)
    ]
    clean = [save(tmp_path / f"{index}.csv", model) for index, model in enumerate(models)]
    shuffled = [model.select(generator.permutation(120)) for model in models]
    other = [tmp_path / name for name in ("a.parquet", "b.jsonl", "c.tsv", "d.csv")]
    pyarrow.parquet.write_table(shuffled[0].table, other[0])
    other[1].write_text("".join(json.dumps(row) + "\n" for row in shuffled[1].table.to_pylist()))
    other[2].write_text(save(other[2], shuffled[2]).read_text().replace(",", "\t"), "utf-16")
    text = save(other[3], shuffled[3]).read_text().upper().replace(",", ";").replace(".", ",")
    other[3].write_text(f"Wyniki\n\n{text}", "utf-8-sig")
    assert compare(other[:2], other[2:]) == compare(clean[:2], clean[2:])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS + "\na,EN,0,1+1\n", r"b.csv, row 6: item 'a', format 'EN' is a duplicate of row 2"),
        (ROWS + "c,en,0,3+3\n", r"b.csv, row 5: item 'c', format 'en' is not in .*a.csv"),
        (
            ROWS.replace("a,pl,0,1+1\n", ""),
            r"a.csv, row 3: item 'a', format 'pl' is not in .*b.csv",
        ),
        (ROWS.replace("2+2", "2+3"), r"b.csv, row 4: the prompt .* \('2\+2' against '2\+3'\)"),
        (ROWS.replace(",0,", ",0.5,"), r"b.csv, row 3: correct is '0.5'"),
        (ROWS.replace(",0,", ",,"), r"b.csv, row 3: correct is empty"),
        (ROWS + ",,,Total: 2\n", r"b.csv, row 5: item is empty"),
    ],
)
@pytest.mark.parametrize("stage", ["before", "after"])
def test_rows_that_do_not_fit_are_refused_with_file_row_and_cause(tmp_path, rows, message, stage):
    good, bad = tmp_path / "a.csv", tmp_path / "b.csv"
    good.write_text(HEADER + ROWS)
    bad.write_text(HEADER + rows)
    other = shutil.copy(good, tmp_path / "c.csv")
    with pytest.raises(InputError, match=message):
        compare((good, bad)) if stage == "before" else compare((good, good), (bad, other))


@pytest.mark.slow
def test_a_late_fault_in_a_long_shuffled_file_is_found_at_its_line(tmp_path):
    rows = [{"item": n, "format": "en", "correct": 1, "prompt": f"{n}+1"} for n in range(25_000)]
    good, bad = tmp_path / "a.jsonl", tmp_path / "b.jsonl"
    good.write_text("\n".join(map(json.dumps, rows)))
    rows[24_000]["prompt"] = "other"
    bad.write_text("\n\n".join(map(json.dumps, reversed(rows))))
    with pytest.raises(InputError, match=r"a.jsonl, line 24001 and .*b.jsonl, line 1999: "):
        compare((good, bad))


def test_items_that_differ_only_in_letter_case_stay_apart(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("item,format,correct\naQ,en,1\nAq,en,0\n")
    assert compare((path, path))["before"]["items"] == 2


def test_subsets_follow_the_subjects_file_in_both_arms():
    subject = results([1, 0, 1] * 4, task=np.repeat(["add", "sort"] * 2, 3))
    both = Pair(subject, results([0, 1, 1] * 4).select(np.arange(12)[::-1]))
    assert sorted(both.first_items(2).comparator.levels("item")) == ["item-0000", "item-0001"]
    assert sorted(both.where("task", "sort").comparator.levels("item")) == [
        "item-0001",
        "item-0003",
    ]


def test_a_probes_file_keeps_its_types(tmp_path):
    row = {"item": "0", "format": "en", "correct": True, "digits": 2, "answer": "1.50"}
    path = tmp_path / "results.jsonl"
    path.write_text(f"{json.dumps(row)}\n{json.dumps(row | {'item': '1', 'answer': ['1', '2']})}")
    found = read_results(path)
    assert found.row(0) == row and found.row(1)["answer"] == "1; 2"


def sample_log(path, scores, filters=("none",), metrics=("acc",), prompt="Q", doc=lambda i: {}):
    """As lm-eval 0.4.13 writes them: every document under one filter, then under the next."""
    lines = [
        {
            "doc_id": index,
            "doc": {"question": f"{index}?", **doc(index)},
            "target": "4",
            "arguments": {"gen_args_0": {"arg_0": f"{prompt}{index}", "arg_1": {"until": ["\n"]}}},
            "resps": [["4"]],
            "filtered_resps": ["4"],
            "filter": name,
            "metrics": list(metrics),
            "doc_hash": f"hash{index}",
            **{metric: float(score and name == filters[-1]) for metric in metrics},
        }
        for name in filters
        for index, score in enumerate(scores)
    ]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def sample_logs(folder, **options):
    arms = {"a": [1, 0, 0, 0], "b": [1, 1, 1, 0]}
    return [sample_log(folder / f"{arm}.jsonl", scores, **options) for arm, scores in arms.items()]


def test_sample_logs_are_read_and_their_prompts_compared(tmp_path):
    logs = sample_logs(tmp_path)
    before = compare(logs)["before"]
    assert (before["deficit"], before["items"]) == (approx(-0.5), 4)
    sample_log(logs[1], [1, 1, 1, 0], prompt="other shots")
    with pytest.raises(InputError, match=r"b.jsonl, line 1: the prompt"):
        compare(logs)


def test_a_sample_logs_metric_and_filter_are_never_guessed(tmp_path):
    logs = sample_logs(tmp_path, filters=("strict", "flexible"), metrics=("acc", "acc_norm"))
    with pytest.raises(InputError, match=r"\['acc', 'acc_norm'\]. Name .* --metric"):
        compare(logs)
    for choice in (None, "typo"):
        with pytest.raises(InputError, match=r"\['strict', 'flexible'\]. Name .* --filter"):
            compare(logs, metric="acc", filter=choice)
    assert compare(logs, metric="acc", filter="strict")["before"]["deficit"] == 0
    assert compare(logs, metric="acc", filter="flexible")["before"]["deficit"] == -0.5


def test_a_sample_log_of_a_probe_keeps_its_items(tmp_path):
    logs = sample_logs(tmp_path, doc=lambda i: {"item": i // 2, "format": "ab"[i % 2]})
    assert compare(logs)["before"]["items"] == 2


@pytest.mark.parametrize(
    "after",
    [
        ("grpo-0/comparator.csv", "./grpo-0/comparator.csv"),
        ("grpo-0/subject.csv", "before/comparator.csv"),
        ("{method}-{seed}/subject.csv",) * 2,
    ],
)
def test_a_file_that_is_given_twice_is_refused(study, after):
    with pytest.raises(InputError, match="is given 2 times"):
        compare(files("before"), after)


def test_a_copy_of_one_arm_is_pointed_out(study, tmp_path):
    save(tmp_path / "copy.csv", study["grpo"][0].subject)
    found = compare(files("before"), ("grpo-0/subject.csv", "copy.csv"))
    assert any("agree on every prompt" in note for note in found["qualifications"])


def test_a_run_whose_seed_is_no_number_is_not_dropped(study, tmp_path):
    save_pair(tmp_path / "grpo-3b", BEFORE)
    with pytest.raises(InputError, match=r"grpo-3b/subject\.csv lies among"):
        compare(files("before"), files("{method}-{seed}"))


def test_a_doc_id_beside_the_items_does_not_unpair_their_formats(tmp_path):
    rows = BEFORE.subject.table.to_pylist()
    lines = [{"doc_id": n} | {k.title(): v for k, v in row.items()} for n, row in enumerate(rows)]
    (tmp_path / "own.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert len(read_results(tmp_path / "own.jsonl").levels("item")) == 40


def test_whole_numbers_may_be_followed_by_fractions_and_long_ids_stay_whole(tmp_path):
    rows = [(2**60, 1, 0), (2**60 + 1, 0.0, -0.5)]
    for name, start in (("long", 0), ("short", 2**60)):
        lines = [
            {"item": item - start, "format": "a", "correct": right, "answer_logprob": logprob}
            for item, right, logprob in rows
        ]
        (tmp_path / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
        found = read_results(tmp_path / name)
        assert found.levels("item") == [str(item - start) for item, _, _ in rows]
        assert found.column("answer_logprob").tolist() == [0, -0.5]


def test_no_p_value_is_printed_for_a_test_that_does_not_apply(cli, tmp_path):
    comparator = np.arange(300) < 150
    before = save_pair(tmp_path / "a", Pair(results(np.arange(300) < 149), results(comparator)))
    after = save_pair(tmp_path / "b", Pair(results(np.arange(300) < 250), results(comparator)))
    assert (
        "estimate yes; no test applies\n"
        in cli("compare", "--before", *before, "--after", *after).out
    )


def test_one_disagreement_gives_no_narrower_an_interval_than_none():
    def width(right):
        both = Pair(results(np.arange(900) < right), results(np.arange(900) < 800))
        low, high = judged(both, both).before.ci
        return high - low

    assert width(799) >= width(800) > 0.02


def test_prompts_are_compared_also_where_the_first_file_has_none(tmp_path):
    paths = [tmp_path / f"{name}.csv" for name in "abcd"]
    paths[0].write_text("item,format,correct\n1,en,0\n")
    for path, prompt in zip(paths[1:], ("hard", "easy", "easy"), strict=True):
        path.write_text(f"item,format,correct,prompt\n1,en,1,{prompt}\n")
    with pytest.raises(InputError, match="'hard' against 'easy'"):
        compare(paths[:2], paths[2:])


def test_a_copy_of_the_untrained_comparator_is_pointed_out(study):
    assert not any(
        "was trained" in n for n in compare(files("before"), files("grpo-0"))["qualifications"]
    )
    shutil.copy("before/comparator.csv", "grpo-0/comparator.csv")
    notes = compare(files("before"), files("grpo-0"))["qualifications"]
    assert any("the comparator is right on exactly the prompts" in note for note in notes)
