import json
import subprocess
import sys

import pytest

from data_gen.base.errors import InputError
from data_gen.base.format_version import FORMAT_VERSION
from evals.run_folder.record import changed_keys, read_record, record_analysis

SETTINGS = {"analysis": {"reference": 0.4706}, "methods": ["sft", "grpo"], "seeds": [0]}


def test_the_same_settings_are_recorded_once_however_they_are_written(tmp_path):
    record_analysis(tmp_path, SETTINGS)
    record_analysis(tmp_path, dict(reversed(SETTINGS.items())))
    record_analysis(tmp_path, SETTINGS | {"methods": ("sft", "grpo")})
    assert [entry.settings for entry in read_record(tmp_path)] == [SETTINGS]


def test_a_change_and_its_undoing_are_both_kept_and_earlier_lines_stay(tmp_path):
    record_analysis(tmp_path, SETTINGS)
    first = (tmp_path / "analysis.jsonl").read_bytes()
    record_analysis(tmp_path, SETTINGS | {"methods": ["sft"]})
    record_analysis(tmp_path, SETTINGS)
    hashes = [entry.hash for entry in read_record(tmp_path)]
    assert len(hashes) == 3
    assert hashes[0] == hashes[2] != hashes[1]
    assert (tmp_path / "analysis.jsonl").read_bytes().startswith(first)


@pytest.mark.slow
def test_concurrent_jobs_lose_no_entry(tmp_path):
    job = (
        "import sys; from pathlib import Path\n"
        "from evals.run_folder.record import record_analysis\n"
        "print(flush=True); sys.stdin.readline()\n"
        "for n in range(25): record_analysis(Path(sys.argv[1]), {'job': sys.argv[2], 'n': n})"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    jobs = [subprocess.Popen([sys.executable, "-c", job, tmp_path, n], **pipes) for n in "abc"]
    for process in jobs:
        process.stdout.readline()
    for process in jobs:
        process.stdin.close()
    assert [process.wait() for process in jobs] == [0, 0, 0]
    found = sorted((entry.settings["job"], entry.settings["n"]) for entry in read_record(tmp_path))
    assert found == [(name, n) for name in "abc" for n in range(25)]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda line: line[:40], "line 1 is not an entry"),
        (lambda line: line.replace("0.4706", "0.3"), "line 1 was edited"),
        (
            lambda line: json.dumps(json.loads(line) | {"format_version": FORMAT_VERSION + 1}),
            "Upgrade",
        ),
    ],
)
def test_a_damaged_record_is_refused_and_left_alone(tmp_path, damage, message):
    record_analysis(tmp_path, SETTINGS)
    path = tmp_path / "analysis.jsonl"
    damaged = damage(path.read_text())
    path.write_text(damaged)
    with pytest.raises(InputError, match=message):
        record_analysis(tmp_path, SETTINGS | {"seeds": [1]})
    assert path.read_text() == damaged


def test_changes_name_nested_keys_and_tell_null_from_absent():
    old = {"analysis": {"reference": 0.47, "ci": None}, "seeds": [0], "same": 1}
    new = {"analysis": {"reference": 0.3}, "seeds": [0, 1], "same": 1, "budget": 5}
    assert changed_keys(old, new) == [
        {"key": "analysis.ci", "from": None},
        {"key": "analysis.reference", "from": 0.47, "to": 0.3},
        {"key": "budget", "to": 5},
        {"key": "seeds", "from": [0], "to": [0, 1]},
    ]
