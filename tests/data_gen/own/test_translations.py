import json

import pytest

import recovery
from data_gen.own.reading import read_problems
from data_gen.own.translations import translation_warnings
from tests.recovery.conftest import SMALL


def problem_file(path, translate, more=lambda n, language: {}, offset=0):
    rows = []
    for n in range(11, 211):
        rows.append({"question": f"Add {n} and 2.", "answer": n + 2} | more(n, "en"))
        rows.append({"question": translate(n), "answer": n + 2 + offset} | more(n, "pl"))
    path.write_text("\n".join(map(json.dumps, rows)))
    return str(path)


def in_words(n):
    return f"Dodaj dwa do {n}."


def test_translations_that_spell_a_number_out_are_noticed_by_plan(tmp_path):
    path = problem_file(tmp_path / "a.jsonl", in_words)
    found = recovery.plan(SMALL, out=tmp_path / "run", overrides={"problems.file": path})
    assert "`identity`" in found["warnings"][0]


def test_tied_or_unrelated_rows_get_no_warning(tmp_path):
    path = tmp_path / "a.jsonl"
    assert not translation_warnings(problem_file(path, lambda n: f"Dodaj 2 do {n}."))
    assert not translation_warnings(problem_file(path, in_words, lambda n, _: {"identity": n}))
    formats = lambda _, language: {"format": language}  # noqa: E731
    assert not translation_warnings(problem_file(path, in_words, formats, offset=100))


def test_a_comma_between_digits_in_a_formula_is_no_decimal_mark(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"question": "The roots?", "answer": "$-4,7$"}))
    with pytest.raises(recovery.InputError, match="comma between digits"):
        read_problems(str(tmp_path / "a.jsonl"))


def test_thousands_in_a_formula_are_no_list(tmp_path):
    (tmp_path / "a.jsonl").write_text(
        json.dumps({"question": "How many?", "answer": "$1,000,000$"})
    )
    assert read_problems(str(tmp_path / "a.jsonl"))[0].answer.values == ("1000000",)


def test_a_small_float_is_read_as_its_digits(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"question": "How much?", "answer": 0.000015}')
    assert read_problems(str(tmp_path / "a.jsonl"))[0].answer.values == ("0.000015",)
