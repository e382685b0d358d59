import json
from collections import Counter
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_gen.base.errors import InputError
from data_gen.corpus.settings import Source
from data_gen.passages import Reading, conversations, cut


@given(
    st.text(st.characters(exclude_categories=["Cs"]) | st.just(" "), min_size=1), st.integers(8, 40)
)
def test_passages_are_the_document_in_order_and_within_their_size(document, size):
    passages = list(cut(document, size))
    assert "".join(one.text for one in passages) == document
    assert all(0 < len(one.text.encode()) <= size for one in passages)
    assert [one.ends_document for one in passages] == [False] * (len(passages) - 1) + [True]


def test_sources_keep_their_shares_skip_held_out_documents_and_are_never_repeated(tmp_path):
    documents = {
        name: [" ".join(f"{name}{n}x{w}" for w in range(30)) for n in range(20)] for name in "ab"
    }
    for name, texts in documents.items():
        (tmp_path / f"{name}.txt").write_text("\n".join(texts))
    sources = {n: Source(path=str(tmp_path / f"{n}.txt"), share=s) for n, s in (("a", 3), ("b", 1))}
    stream, words = (
        Reading(sources=sources, passage_bytes=64).passages([documents["a"][7][:64]]),
        [],
    )
    with pytest.raises(InputError, match=r"too little text.*`a` ran out"):
        for passage in stream:
            words += passage.text.split()
    counts = Counter(word[0] for word in words)
    assert len(set(words)) == len(words) and counts["a"] == 19 * 30
    assert counts["b"] == pytest.approx(counts["a"] / 3, rel=0.1)
    assert not any(word.startswith("a7x") for word in words)


def test_a_conversation_ends_with_the_last_reply_that_fits(tmp_path):
    turns = [
        {"role": role, "content": "0123456789"}
        for role in ("system", *("user", "assistant") * 2, "user")
    ]
    (path := tmp_path / "a.jsonl").write_text(
        json.dumps({"messages": turns}) + '\n{"messages": "hi"}'
    )
    for room, kept in ((1000, 5), (50, 3)):
        assert next(conversations(str(path), room)).messages == turns[:kept]
    with pytest.raises(InputError, match="line 2 holds no conversation"):
        list(islice(conversations(str(path), 1000), 2))


def test_a_conversation_that_holds_a_screened_question_is_passed_over(tmp_path):
    question = " ".join(f"word{n}" for n in range(14))
    (tmp_path / "screen.jsonl").write_text(json.dumps({"question": question, "answer": "1"}))
    rows = [{"messages": [{"role": "assistant", "content": one}]} for one in (question, "Hello")]
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "a.txt").write_text("text\n" * 99)
    files = {
        "screens": [{"path": str(tmp_path / "screen.jsonl")}],
        "chats": str(tmp_path / "chats.jsonl"),
    }
    sources = {"a": Source(path=str(tmp_path / "a.txt"), share=1)}
    reading, read = Reading(sources=sources, passage_bytes=100, chat_share=0.5, **files), set()
    with pytest.raises(InputError, match="chats` ran out"):
        read.update(one.text for one in reading.passages([]))
    assert read == {"text", "Hello"}
