import json
import random

import pytest

import recovery
from data_gen.own.reading import read_problems
from tests.data_gen.own.kit import products, write_problems
from tests.recovery.conftest import SMALL

NUMBERS = range(11, 211)
DEVANAGARI = str.maketrans("0123456789", "०१२३४५६७८९")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "own.csv"


def rows(wording, numbers=NUMBERS):
    return [(wording.format(n), n + 2) for n in numbers]


def in_letters(n):
    return "".join("abcdefghij"[int(digit)] for digit in str(n))


def labelled(*parts):
    return [(*row, label) for label, part in enumerate(parts) for row in part]


ENGLISH, POLISH = rows("Add {} and 2."), rows("Dodaj dwa do {}.")
NO_DIGITS = [(f"Dodaj dwa do {in_letters(n)}.", n + 2) for n in NUMBERS]
UNTIED = {
    "a number spelled out": ENGLISH + POLISH,
    "every number spelled out": ENGLISH + NO_DIGITS,
    "other digits": ENGLISH + [(f"{n} और 2 जोड़ें".translate(DEVANAGARI), n + 2) for n in NUMBERS],
    "a tenth translated": ENGLISH + POLISH[:20],
    "tied in pairs": ENGLISH + POLISH + rows("Addiere {} und 2.") + rows("Přičti dvě k {}."),
    "close languages": rows("Calcula {} más 2.") + rows("Calcula {} mais dois."),
    "a few among tied ones": ENGLISH + POLISH[:4] + rows("Dodaj 2 do {}.")[4:100],
    "a few with other numbers": [
        *ENGLISH,
        *rows("Dodaj 2 do {}.")[4:],
        *rows("Dodaj 1 i 1 do {}.")[:4],
    ],
}


@pytest.mark.parametrize("kind", UNTIED)
def test_translations_that_would_cross_splits_are_refused(path, kind):
    with pytest.raises(
        recovery.InputError, match=r"(?s)column `identity`.*row \d+ \(\w+\) and row"
    ):
        read_problems(write_problems(path, UNTIED[kind]))


@pytest.mark.parametrize("column", ["format", "language"])
def test_a_label_shows_a_partial_translation_without_digits(path, column):
    file = write_problems(path, labelled(ENGLISH, NO_DIGITS[:30]), ("question", "answer", column))
    with pytest.raises(recovery.InputError, match="seems to hold translations"):
        read_problems(file)


def test_the_refusal_names_a_row_and_its_translation(path):
    with pytest.raises(recovery.InputError) as refusal:
        read_problems(write_problems(path, ENGLISH + POLISH))
    pairs = [line.split() for line in str(refusal.value).splitlines()[1:]]
    assert len(pairs) == 10
    assert all(abs(int(one[1]) - int(one[5])) == 200 and one[2] != one[6] for one in pairs)


@pytest.mark.slow
def test_a_study_stops_before_anything_is_trained(path, tmp_path):
    overrides = {"problems.file": write_problems(path, ENGLISH + POLISH)}
    with pytest.raises(recovery.InputError, match="`identity`"):
        recovery.run(SMALL, out=tmp_path / "run", overrides=overrides)
    assert not list(tmp_path.glob("run/stages/*"))


@pytest.mark.parametrize("has_identity", [True, False])
def test_tied_translations_share_a_split(path, has_identity):
    if has_identity:
        named = [(question, answer, answer) for question, answer in ENGLISH + POLISH]
        file = write_problems(path, named, ("question", "answer", "identity"))
    else:
        file = write_problems(path, ENGLISH + rows("Dodaj 2 do {}."))
    assert len({(one.answer, one.split) for one in read_problems(file)}) == len(NUMBERS)


def test_unrelated_problems_are_accepted_though_their_answers_repeat(path):
    rng = random.Random(0)
    terms = [(a, total - a) for total in range(40, 80) for a in rng.sample(range(1, 40), 6)]
    sums = [(f"What is {a} plus {b}?", a + b) for a, b in terms]
    differences = [(f"Odejmij {a + 100} od {2 * a + b + 100}.", a + b) for a, b in terms]
    assert len(read_problems(write_problems(path, sums + differences))) == 480
    header = ("question", "answer", "format")
    assert len(read_problems(write_problems(path, labelled(sums, differences), header))) == 480


def stories(seed, wording, count):
    """Word problems with few different numbers, so that many share some by chance."""
    rng = random.Random(seed)
    drawn = [(rng.sample(range(2, 10), rng.randint(1, 4)), rng.randrange(99)) for _ in range(count)]
    return [(wording.format(in_letters(n), given), x) for n, (given, x) in enumerate(drawn)]


def test_two_languages_that_share_numbers_only_by_chance_are_accepted(path):
    english = stories(0, "Story {} has the numbers {}.", 600)
    polish = stories(1, "Zadanie {} ma liczby {}.", 600)
    assert len(read_problems(write_problems(path, english + polish))) == 1200


def test_naming_the_one_language_lifts_a_refusal_and_moves_no_row(path):
    halves = [(f"Halve {2 * n}.", n) for n in NUMBERS]
    differences = [(f"What is {2 * n} minus {n}?", n) for n in NUMBERS]
    apart = [read_problems(write_problems(path, part)) for part in (halves, differences)]
    with pytest.raises(recovery.InputError, match="column `language`"):
        read_problems(write_problems(path, halves + differences))
    file = write_problems(path, labelled(halves + differences), ("question", "answer", "language"))
    splits = {one.question: one.split for one in read_problems(file)}
    assert splits == {one.question: one.split for part in apart for one in part}


def test_the_hash_that_assigns_splits_stays(path):
    """A stored model would otherwise be probed on problems that it trained on."""
    questions = [*products(1), ("Two and two?", 4), ("१० m² और 1,200.5", 7)]
    found = [(one.identity, one.split) for one in read_problems(write_problems(path, questions))]
    assert found == [
        ("own:a3377b5bcabb818e9c02", "probe"),
        ("own:b3c3ee2248872bc38cce", "validation"),
        ("own:d65cad57e35e1f01a902", "training"),
    ]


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
