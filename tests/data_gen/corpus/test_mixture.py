import json
import multiprocessing
import os
import signal
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_gen.base.errors import InputError
from data_gen.corpus import documents, mixture, steps
from data_gen.corpus.overlap import Overlap
from data_gen.corpus.pieces import longest_piece, plain_tokenizer
from data_gen.corpus.settings import Screen, Source
from data_gen.corpus.shards import read_held_out, read_steps
from tests.data_gen.corpus.kit import (
    ENGLISH,
    POLISH,
    build,
    byte_level,
    contents,
    metaspace,
    texts,
    trained_documents,
    write_rows,
)

pytestmark = pytest.mark.slow

TEXTS = {"polish": texts(POLISH, 90, tag="p"), "english": texts(ENGLISH, 60, tag="e")}
QUESTION = "Ann has 3 red hens, and each of them lays two eggs a day. How many eggs in a week?"
ANSWER = "She gets 3*2=<<3*2=6>>6 eggs a day, so in one week she gets 6*7=<<6*7=42>>42 eggs."


@pytest.fixture(autouse=True)
def small_blocks_and_shards(monkeypatch):
    monkeypatch.setattr(documents, "BLOCK_DOCUMENTS", 7)
    monkeypatch.setattr(mixture, "SHARD_BYTES", 2500)


@pytest.fixture
def sources(tmp_path):
    for index in range(3):
        write_rows(tmp_path / "pl" / f"{index}.jsonl", TEXTS["polish"][index::3])
    return {
        "polish": Source(share=8, path=str(tmp_path / "pl")),
        "english": Source(share=2, path=write_rows(tmp_path / "en.jsonl", TEXTS["english"])),
    }


@pytest.fixture
def screen(tmp_path):
    rows = [{"question": QUESTION, "answer": ANSWER}]
    return Screen(path=write_rows(tmp_path / "screen.jsonl", rows))


def recount(folder, tokenizer):
    counts = [Counter() for _ in read_steps(folder)]
    for count, pieces in zip(counts, read_steps(folder), strict=True):
        for piece in pieces:
            count[piece.source] += len(tokenizer.encode(piece.text)) + piece.ends_document
    return counts


@pytest.mark.parametrize("make_tokenizer", [byte_level, metaspace])
def test_every_step_has_its_tokens_and_its_shares(sources, tmp_path, make_tokenizer):
    added = []
    out = tmp_path / "out"
    summary = build(sources, out, make_tokenizer(), progress=added.append)
    counts = recount(out, make_tokenizer())
    assert [count.total() for count in counts] == added == [400] * 12
    assert all(abs(count["english"] - 80) <= 2 for count in counts)
    for name, source in summary["sources"].items():
        assert source["tokens"] == sum(count[name] for count in counts)
        starts = [p for step in read_steps(out) for p in step if p.text.startswith("#")]
        assert source["documents"] == sum(piece.source == name for piece in starts)
    assert json.loads((out / "corpus.json").read_text()) == summary
    assert str(tmp_path) not in json.dumps(summary)


def test_pieces_join_into_the_sources_documents_with_none_repeated(sources, tmp_path):
    build(sources, tmp_path / "out", steps=30)
    for name, trained in trained_documents(tmp_path / "out").items():
        assert len(trained) == len(set(trained)) > 10
        assert set(trained) <= set(TEXTS[name])


def test_a_cut_inside_a_character_is_carried_and_the_total_never_drifts(tmp_path):
    source = Source(share=1, path=write_rows(tmp_path / "a.jsonl", ["🙂" * 500]))
    build({"faces": source}, tmp_path / "out", step_tokens=10, steps=40, held_out_bytes=0)
    totals = [count.total() for count in recount(tmp_path / "out", byte_level())]
    assert totals == [8, 12] * 20


def test_a_tiny_share_gets_its_tokens_in_the_long_run(sources, tmp_path):
    sources["english"] = sources["english"].model_copy(update={"share": 8 / 999})
    summary = build(sources, tmp_path / "out", steps=40, step_tokens=250)
    assert summary["tokens"] == 10_000
    assert abs(summary["sources"]["english"]["tokens"] - 10) <= 2


@settings(max_examples=60)
@given(
    st.text("the fox ż🙂\n12", min_size=1, max_size=22),
    st.integers(1, 30),
    st.sampled_from([byte_level, metaspace]),
)
def test_a_cut_is_the_best_of_all_cuts(text, room, make_tokenizer):
    tokenizer = plain_tokenizer(make_tokenizer())
    counts = {0: 0} | {
        end: len(tokenizer.encode(text[:end])) + (end == len(text))
        for end in range(1, len(text) + 1)
    }
    end, count = longest_piece(tokenizer, "skipped" + text, 7, room)
    assert count == counts[end - 7]
    assert end - 7 == len(text) or count == max(n for n in counts.values() if n <= room)
    assert count <= room


def test_long_documents_give_the_same_corpus_uncounted(sources, tmp_path, monkeypatch):
    build(sources, tmp_path / "counted")
    monkeypatch.setattr(steps, "_COUNTED_CHARACTERS", 0)
    build(sources, tmp_path / "uncounted")
    assert contents(tmp_path / "counted") == contents(tmp_path / "uncounted")


def test_the_seed_alone_decides_the_order(sources, tmp_path):
    build(sources, tmp_path / "a")
    build(dict(reversed(sources.items())), tmp_path / "b")
    build(sources, tmp_path / "longer", steps=15)
    build(sources, tmp_path / "other", seed=1)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert list(read_steps(tmp_path / "longer"))[:12] == list(read_steps(tmp_path / "a"))
    assert list(read_steps(tmp_path / "other")) != list(read_steps(tmp_path / "a"))


def test_held_out_text_depends_on_its_source_alone(sources, tmp_path, screen):
    build(sources, tmp_path / "a")
    alone = {"other": sources["polish"].model_copy(update={"share": 1, "language": "polish"})}
    summary = build(alone, tmp_path / "b", metaspace(), steps=0, seed=5, screens=[screen])
    held_out = read_held_out(tmp_path / "a")
    assert read_held_out(tmp_path / "b") == {"polish": held_out["polish"]}
    assert all(997 <= len("".join(part).encode()) <= 1000 for part in held_out.values())
    assert summary["tokens"] == 0
    assert list(read_steps(tmp_path / "b")) == []


def test_sources_of_one_language_share_its_held_out_text(sources, tmp_path):
    build({n: s.model_copy(update={"language": "x"}) for n, s in sources.items()}, tmp_path / "a")
    (held_out,) = read_held_out(tmp_path / "a").values()
    for tag in "#p", "#e":
        assert 497 <= sum(len(text.encode()) for text in held_out if text.startswith(tag)) <= 500


def test_held_out_documents_are_trained_on_from_no_source(tmp_path):
    rows = texts(ENGLISH, 30, longest=30)
    sources = {
        "twice": Source(share=1, path=write_rows(tmp_path / "a.jsonl", rows * 2)),
        "padded": Source(
            share=1, path=write_rows(tmp_path / "b.jsonl", [r + "\n" for r in rows[::-1] * 2])
        ),
    }
    summary = build(sources, tmp_path / "out", steps=4, held_out_bytes=300)
    trained = "".join(sum(trained_documents(tmp_path / "out").values(), []))  # noqa: RUF017
    held_out = [text for part in read_held_out(tmp_path / "out").values() for text in part]
    assert len(held_out) > 4
    assert not [text for text in held_out if text.strip() in trained]
    assert all(source["held_out"] > 4 for source in summary["sources"].values())


def test_an_exhausted_source_stops_the_stage(sources, tmp_path):
    sources["english"] = Source(
        share=2, path=write_rows(tmp_path / "few.jsonl", TEXTS["english"][:4])
    )
    with pytest.raises(InputError, match=r"`english`: It ran out after \d+ of the 960 base tokens"):
        build(sources, tmp_path / "out", held_out_bytes=100)
    with pytest.raises(InputError, match=r"corpus\.json is missing"):
        list(read_steps(tmp_path / "out"))
    with pytest.raises(InputError, match=r"`english`.* lower `held_out_bytes`"):
        build(sources, tmp_path / "out", held_out_bytes=5000)


def test_a_source_can_be_used_to_its_last_token(tmp_path):
    rows = texts(ENGLISH, 9)
    total = sum(len(byte_level().encode(row)) + 1 for row in rows)
    sources = {"all": Source(share=1, path=write_rows(tmp_path / "a.jsonl", rows))}
    build(sources, tmp_path / "out", steps=1, step_tokens=total, held_out_bytes=0)
    assert sorted(trained_documents(tmp_path / "out")["all"]) == rows


def test_thirteen_shared_words_are_an_overlap_and_twelve_are_not():
    overlap = Overlap([QUESTION, ANSWER])
    words = QUESTION.split()
    assert overlap.found_in("Quiz: " + "\n".join(words[2:15]).upper().replace(",", " --"))
    assert not overlap.found_in("Quiz: " + " ".join(words[2:14]) + " and so on")
    assert overlap.found_in("She gets 3*2=6 eggs a day, so in one week she gets 6*7=42 eggs.")


def test_screened_filtered_and_empty_rows_are_dropped_and_counted(tmp_path, screen):
    rows = [{"text": text, "meta": {"set": "web"}} for text in texts(ENGLISH, 21)]
    rows[0]["text"] += " " + QUESTION
    rows[1]["meta"]["set"] = rows[2]["meta"]["set"] = "code"
    rows[3]["text"], rows[4]["text"], rows[5]["meta"] = None, " \n", None
    path = write_rows(tmp_path / "a.jsonl", rows)
    sources = {"web": Source(share=1, path=path, exclude={"meta.set": ["code"]})}
    summary = build(
        sources, tmp_path / "out", steps=1, step_tokens=1190, held_out_bytes=0, screens=[screen]
    )
    counts = summary["sources"]["web"]
    assert (counts["screened"], counts["filtered"], counts["empty"]) == (1, 2, 2)
    assert counts["filtered_by"] == {"meta.set": {"code": 2}}
    trained = trained_documents(tmp_path / "out")["web"]
    assert rows[5]["text"] in trained
    assert set(trained) <= {row["text"] for row in rows[5:]}


def build_until_killed(sources, out, screen, moment):
    """Die just before the given change to the folder: a file's sync, rename or removal."""
    changes = iter(range(moment - 1, -1, -1))

    def dying(call):
        def change(*arguments, **options):
            if next(changes) == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return call(*arguments, **options)

        return change

    os.fsync, os.replace, os.unlink = map(dying, [os.fsync, os.replace, os.unlink])
    build(sources, out, steps=6, screens=[screen])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_any_moment_resumes_to_the_same_bytes(sources, tmp_path, screen):
    rows = [{"text": text, "n": index % 3} for index, text in enumerate(TEXTS["english"])]
    rows[1]["text"] += QUESTION
    path = write_rows(tmp_path / "en.jsonl", rows)
    sources["english"] = Source(share=8, path=path, exclude={"n": [0]})
    build(sources, tmp_path / "unbroken", steps=6, screens=[screen])
    resumed_from = set()
    for moment in range(1, 100):
        out = tmp_path / f"killed-{moment}"
        child = multiprocessing.get_context("fork").Process(
            target=build_until_killed, args=(sources, out, screen, moment)
        )
        child.start()
        child.join()
        if child.exitcode == 0:
            break
        assert child.exitcode == -signal.SIGKILL
        added = []
        build(sources, out, steps=6, screens=[screen], progress=added.append)
        assert contents(out) == contents(tmp_path / "unbroken")
        assert sum(added) == 2400
        resumed_from.add(added[0])
    assert child.exitcode == 0
    assert len(resumed_from) >= 3
    assert not [name for name in contents(out) if "cursor" in name or "partial" in name]


def interrupt_after(count):
    calls = iter(range(count, -1, -1))

    def progress(tokens):
        if next(calls) == 0:
            raise KeyboardInterrupt

    return progress


def test_every_step_can_be_resumed_from(sources, tmp_path, monkeypatch):
    monkeypatch.setattr(mixture, "SHARD_BYTES", 1)
    sizes = {"steps": 30, "step_tokens": 100}
    build(sources, tmp_path / "unbroken", **sizes)
    for _ in range(28):
        with pytest.raises(KeyboardInterrupt):
            build(sources, tmp_path / "out", progress=interrupt_after(2), **sizes)
    build(sources, tmp_path / "out", **sizes)
    assert contents(tmp_path / "out") == contents(tmp_path / "unbroken")


@pytest.mark.parametrize("change", ["settings", "text"])
def test_a_cursor_is_never_applied_to_another_job(sources, tmp_path, change):
    with pytest.raises(KeyboardInterrupt):
        build(sources, tmp_path / "out", progress=interrupt_after(9))
    changes = {"steps": 3} if change == "settings" else {}
    if change == "text":
        write_rows(tmp_path / "en.jsonl", TEXTS["english"][1:])
    build(sources, tmp_path / "out", **changes)
    build(sources, tmp_path / "fresh", **changes)
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh")


def test_a_shard_that_lost_a_step_is_refused(sources, tmp_path):
    build(sources, tmp_path / "out")
    shard = tmp_path / "out" / "steps-00001.jsonl"
    shard.write_bytes(shard.read_bytes().splitlines(keepends=True)[0])
    with pytest.raises(InputError, match=r"steps-00001\.jsonl is missing or damaged"):
        list(read_steps(tmp_path / "out"))
