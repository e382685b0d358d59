"""Judging replies by their text, and one model's against another's."""

import pytest

from evals.replies import count_words, language_of, loops, usual_language
from evals.report.reply_measures import mean_drift, reply_parts, share_passed, worse_than_given
from evals.report.side_by_side import measures, name
from evals.run_folder.schema import Reply


@pytest.mark.slow
def test_related_languages_are_told_apart_and_no_letters_are_no_language():
    texts = {
        "uk": "Сьогодні надворі йде дощ, і ми залишаємося вдома.",
        "ru": "Сегодня на улице идёт дождь, и мы остаёмся дома.",
        "pl": "Dzisiaj na dworze pada deszcz, więc zostajemy w domu.",
        "en": "I am sorry, but I cannot help you with that question.",
    }
    assert list(map(language_of, texts.values())) == list(texts)
    assert language_of("") is language_of(" 12, 13 ... ") is None
    assert usual_language(["", texts["en"], texts["uk"], texts["uk"]]) == "uk"


@pytest.mark.parametrize(
    ("text", "is_loop"),
    [
        ("", False),
        ("Yes, yes, yes!", False),
        ("The capital of Spain is Madrid. The capital of France is Paris, on the Seine.", False),
        ("Zdobyli, " + "zamki i miasta, " * 6, True),
        ("".join(f"{n}. Put the egg into the boiling water and wait.\n" for n in range(4)), True),
        ("的" * 40, True),
        ("Art. " + " i ".join(map(str, range(1, 40))), True),
        ("It was built in 1889, is 330 m tall, and had 6,318,000 visitors in 2023.", False),
    ],
)
def test_a_loop_is_much_of_a_text_said_again(text, is_loop):
    assert loops(text) == is_loop


def test_words_grow_with_the_text_in_a_script_without_spaces():
    assert count_words("今天下雨" * 10) == 10 * count_words("今天下雨") == 40
    assert count_words("Dzisiaj pada, आज बारिश है।") == 5


def replies(count=40, bad=None, bits=10.0, **faults):
    """The first `bad` replies have the faults, and by default all do."""
    good = {"in_language": True, "stops": True, "loops": False}
    fixed = {"language": "uk", "prompt": "", "is_own": True, "text": "", "tokens": 1}
    return [
        Reply(
            item=str(n),
            **fixed,
            **good | (faults if bad is None or n < bad else {}),
            new_tokens=0,
            original_bits=bits * (1 + n % 3 / 10),
            original_bytes=100,
        )
        for n in range(count)
    ]


@pytest.mark.parametrize(
    ("trained", "worse"),
    [
        (replies(), []),
        (replies(bad=2, in_language=False), []),
        (replies(bad=20, in_language=False), ["uk replies: in the language"]),
        (replies(stops=False, loops=True), ["uk replies: stop", "uk replies: do not loop"]),
        (replies(bits=15), []),
        (replies(bits=30), ["uk replies: drift"]),
    ],
)
def test_only_a_loss_that_is_shown_counts_against_a_trained_model(trained, worse):
    assert worse_than_given(trained, replies(), replies()) == worse


def test_a_silent_given_model_sets_no_standard_but_a_good_one_does():
    looping = replies(stops=False, loops=True)
    assert worse_than_given(looping, replies(in_language=False), original=looping) == []
    assert len(worse_than_given(looping, replies(in_language=False), original=replies())) == 2
    assert len(worse_than_given(looping, replies(), original=looping)) == 2


def test_the_measures_are_rates_and_the_bits_for_the_originals_replies():
    swapped = replies(count=30, bad=15, bits=20, loops=True)
    original = replies(count=30)
    found = measures(list(reply_parts({"original": original, "swapped": swapped}, original)))
    assert {name(one): (one["original"], one["swapped"]) for one in found} == {
        "uk replies: in the language": (1, 1),
        "uk replies: stop": (1, 1),
        "uk replies: do not loop": (1, 0.5),
        "uk replies: drift": pytest.approx((0.11, 0.22)),
    }


def test_drift_from_replies_that_loop_is_no_loss():
    far = replies(bits=100.0)
    assert worse_than_given(far, replies(), replies()) != []
    assert worse_than_given(far, replies(loops=True), replies(loops=True)) == []


def test_a_good_reply_passes_every_check_but_need_not_stop_where_the_original_did_not():
    endless = replies(bad=10, stops=False)
    assert (share_passed(endless, replies()), share_passed(endless, endless)) == (0.75, 1)
    assert share_passed(replies(bad=20, loops=True), replies()) == 0.5


def test_the_drift_that_chooses_weighs_as_much_as_the_original_has_good_replies():
    own = replies(count=6, bits=20)
    assert mean_drift(own, replies(count=6)) == pytest.approx(0.22)
    assert mean_drift(own, replies(count=6, bad=3, loops=True)) == pytest.approx(0.11)
    assert mean_drift(own, replies(count=6, in_language=False)) == 0
