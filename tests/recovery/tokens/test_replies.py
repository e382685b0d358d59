"""Where an answer stands in a conversation, under templates that write more than a role."""

import json

import pytest

import recovery
from data_gen.base.errors import InputError
from recovery.arms.transplant.faults import transplant_warnings
from recovery.tokens.answers import encode_together
from recovery.tokens.conversations import render
from recovery.tokens.thinking import closing_tag
from recovery.tokens.vocabulary import Vocabulary
from tests.recovery import tiny

TURNS = ["1 + 1?", "2", "2 + 2?"]


def template(asks, replies):
    """After the assistant's name, it writes `asks` to get a reply and `replies` before one."""
    return (
        "{% for m in messages %}<|im_start|>{{ m.role }}"
        "{% if m.role == 'assistant' %}" + replies + "{% else %}: {% endif %}"
        "{{ m.content }}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant" + asks + "{% endif %}"
    )


def chat_model(folder, text, kind="byte_level", words=("<think>", "</think>")):
    specials = ("<|im_start|>", "<|im_end|>", "<|channel|>", "<|message|>")
    return tiny.save_chat_model(folder, kind=kind, template=text, specials=specials, words=words)


def text_of(vocabulary, ids):
    return "".join(vocabulary.special_tokens.get(i) or vocabulary.decode([i]) for i in ids)


FINAL, EMPTY = "<|channel|>final<|message|>", "<think>\n\n</think>\n\n"
SWITCHED = ":{% if not enable_thinking %}(no notes){% endif %}"


@pytest.mark.parametrize(
    ("asks", "replies", "header", "answer"),
    [
        pytest.param(":\n", ":\n", ":\n", "4", id="ordinary"),
        pytest.param(":", ": ", ":", " 4", id="a space before the answer"),
        pytest.param(":", ":{{ '\\n' }}", ":", "\n4", id="a newline before the answer"),
        pytest.param(":\n", ":", ":\n", "4", id="a newline only when asking"),
        pytest.param(f":{EMPTY}", ":", f":{EMPTY}", "4", id="closes its block"),
        pytest.param(SWITCHED, ":", ":(no notes)", "4", id="switches thinking off"),
        pytest.param(":<think>\n", ":", f":{EMPTY}", "4", id="opens a block"),
        pytest.param(":[THINK]", ":", ":[THINK]\n[/THINK]\n\n", "4", id="opens another block"),
        pytest.param(":<think>\n", f":{EMPTY}", f":{EMPTY}", "4", id="replies close the block"),
        pytest.param(":<think>", ":</think>", ":</think>", "4", id="replies skip the block"),
        pytest.param(":<scratch>", ":", ":", "4", id="opens an unknown block"),
        pytest.param("", FINAL, FINAL, "4", id="a channel"),
        pytest.param("<|channel|>analysis<|message|>", FINAL, FINAL, "4", id="another channel"),
        pytest.param(":", ": Answer: ", ": Answer:", " 4", id="a word before the answer"),
    ],
)
def test_an_answer_follows_the_header_and_no_open_block(tmp_path, asks, replies, header, answer):
    vocabulary = Vocabulary.load(chat_model(tmp_path, template(asks, replies)))
    prompt, (ids,) = encode_together(vocabulary, "unused", [" 4"], TURNS)
    shots = render(vocabulary, TURNS[:2])
    expected = f"{shots}<|im_start|>user: 2 + 2?<|im_end|><|im_start|>assistant{header}"
    assert (text_of(vocabulary, prompt), text_of(vocabulary, ids)) == (expected, answer)
    # Rollouts and greedy answers continue the same ids that training does.
    assert encode_together(vocabulary, "unused", (), TURNS)[0] == prompt


def test_a_tag_within_an_instruction_opens_nothing(tmp_path):
    text = template(":", ":").replace("{{ m.content }}", "{{ m.content }} Use no <think>.")
    vocabulary = Vocabulary.load(chat_model(tmp_path, text))
    prompt, _ = encode_together(vocabulary, "unused", [" 4"], TURNS)
    assert prompt == vocabulary.encode_rendered(render(vocabulary, TURNS))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (template(":<think>", ":<think>"), "inside an open <think> block"),
        (template(":<think>{{ messages | length }}", ":"), "more than one way"),
    ],
)
def test_a_template_with_no_sure_place_for_an_answer_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        encode_together(Vocabulary.load(chat_model(tmp_path, text)), "unused", [" 4"], TURNS)


@pytest.mark.parametrize(
    ("tag", "closer"),
    [
        ("<seed:think>", "</seed:think>"),
        ("<thought>", "</thought>"),
        ("◁think▷", "◁/think▷"),
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
        ("<|END_THINKING|>", None),
        ("</think>", None),
        ("<no_think>", None),
    ],
)
def test_the_usual_tags_are_known(tag, closer):
    assert closing_tag(tag) == closer


def test_a_transplant_keeps_the_token_that_closes_what_the_template_opens(tmp_path):
    source = chat_model(tmp_path / "source", template(":<think>\n", ":"))
    new = tiny.save_tokenizer(tmp_path / "new", "byte_level", tiny.POLISH)
    summary = recovery.transplant(source, new, tmp_path / "out")
    assert "</think>" in summary["chat"]["added_tokens"]
    assert transplant_warnings(tmp_path / "out") == []
    prompt, _ = encode_together(swapped := Vocabulary.load(tmp_path / "out"), "", [" 4"], TURNS)
    assert swapped.id_of("</think>") in prompt

    stored = chat_model(tmp_path / "stored", template(":<think>\n", ":"), words=("<think>",))
    (stored / "transplant.json").write_text(json.dumps(summary))
    assert "no token </think>" in transplant_warnings(stored)[0]


@pytest.mark.parametrize("style", ["{{ bos_token }}", "<s>"])
def test_a_chat_model_keeps_one_bos_in_text_and_in_a_conversation(tmp_path, style):
    named = {"bos_token": "<s>"}
    source = tiny.save_chat_model(
        tmp_path / "source", kind="sentencepiece", template=style + tiny.CHATML, named=named
    )
    new = tiny.save_tokenizer(tmp_path / "new", "byte_level", tiny.POLISH)
    recovery.transplant(source, new, tmp_path / "out")
    swapped = Vocabulary.load(tmp_path / "out")
    for ids in (swapped.encode("2 + 2?"), encode_together(swapped, "", (), TURNS)[0]):
        assert ids[0] == swapped.bos_id and ids.count(swapped.bos_id) == 1
