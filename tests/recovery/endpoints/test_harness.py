"""The real harness, on tasks of local files."""

import json
from functools import partialmethod

import pytest
import torch

import recovery
from data_gen.base.errors import InputError
from recovery.endpoints.harness import Harness
from recovery.inference.engines import load_language_model
from tests.recovery.conftest import SMALL

pytestmark = pytest.mark.slow

DOCUMENTS = [
    {"text": f"Ala ma {n} kotów. The farmer has {n}", "right": n % 2} for n in range(3, 11)
]
CHOICES = ["apples", "jabłek"]
TASKS = {
    "own_choice": {
        "output_type": "multiple_choice",
        "doc_to_target": "right",
        "doc_to_choice": CHOICES,
        "metric_list": [{"metric": "acc_norm"}, {"metric": "acc"}, {"metric": "f1"}],
    },
    "own_text": {
        "output_type": "loglikelihood_rolling",
        "doc_to_text": "",
        "doc_to_target": "text",
    },
    "own_words": {
        "output_type": "generate_until",
        "doc_to_target": "text",
        "generation_kwargs": {"until": ["\n"], "max_gen_toks": 4},
        "metric_list": [{"metric": "chrf"}],
    },
}


@pytest.fixture(autouse=True)
def _only_local_tasks(monkeypatch):
    """Listing the harness's thousands of tasks takes many seconds, and none is asked here."""
    from lm_eval.tasks import TaskManager

    monkeypatch.setattr(
        TaskManager, "__init__", partialmethod(TaskManager.__init__, include_defaults=False)
    )


@pytest.fixture(scope="module")
def include(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    (folder / "data.jsonl").write_text("".join(json.dumps(one) + "\n" for one in DOCUMENTS))
    loading = {
        "data_files": {"test": str(folder / "data.jsonl")},
        "cache_dir": str(tmp_path_factory.mktemp("cache")),
    }
    for name, task in TASKS.items():
        usual = {
            "task": name,
            "dataset_path": "json",
            "dataset_kwargs": loading,
            "test_split": "test",
            "doc_to_text": "text",
        }
        (folder / f"{name}.yaml").write_text(json.dumps(usual | task))
    return folder


def test_a_study_pairs_tasks_of_every_kind_in_the_ids_of_training(copy, include):
    harness = {"tasks": list(TASKS), "include": str(include), "items": 6}
    report = recovery.run(SMALL, out=copy.root, overrides={"harness": harness})
    parts = {one["part"]: one for one in report["endpoints"]["harness"]["parts"]}
    assert [(one["unit"], one["lower_is_better"], one["items"]) for one in parts.values()] == [
        ("accuracy", False, 6),
        ("bits_per_byte", True, 6),
        ("chrf", False, 6),
    ]
    texts = [one["text"] for one in DOCUMENTS[:6]]
    for arm in ("subject", "comparator"):
        model = load_language_model(copy.stage(f"sft.{arm}.0") / "model", "fp32", "transformers")
        assert parts["own_text"]["methods"]["sft"][arm] == pytest.approx(
            model.bits_per_byte(texts, 128), rel=1e-4
        )

        def logprob(text, choice, model=model):
            first, ids = (
                len(model.vocabulary.encode(text)),
                model.vocabulary.encode(f"{text} {choice}"),
            )
            return (
                model.model(torch.tensor([ids]))
                .logits[0]
                .log_softmax(-1)[range(first - 1, len(ids) - 1), ids[first:]]
                .sum()
            )

        right = [
            (logprob(text, CHOICES[1]) > logprob(text, CHOICES[0])) == one["right"]
            for text, one in zip(texts, DOCUMENTS, strict=False)
        ]
        assert parts["own_choice"]["methods"]["sft"][arm] == pytest.approx(float(sum(right)) / 6)
    low, high = parts["own_text"]["before"]["ci"]
    assert (
        low
        < parts["own_text"]["before"]["subject"] - parts["own_text"]["before"]["comparator"]
        < high
    )
    assert "lower is better" in (copy.root / "report.md").read_text()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tasks": "nothing"}, "no task 'nothing'"),
        ({"tasks": "own_choice", "metric": "f1"}, "that do: acc_norm, acc"),
    ],
)
def test_a_task_or_metric_that_cannot_be_paired_is_refused(include, keys, message):
    with pytest.raises(InputError, match=message):
        Harness(include=include, **keys).prepare()
