import json
import shutil
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import recovery
from data_gen.base.errors import InputError
from recovery.stages.pins import Pins
from recovery.stages.stage import Given
from recovery.tokens.answers import encode_together
from recovery.tokens.conversations import render, reply_form
from recovery.tokens.vocabulary import Vocabulary
from tests.recovery import tiny
from tests.recovery.arms.test_transplant import edit_json

EACH = "{% for m in messages %}"
# In the manner of each family's chat model.
STYLES = {
    "smollm2": {"named": {"bos_token": "<|im_start|>", "pad_token": "<|im_end|>"}},
    "qwen3": {
        "template": tiny.CHATML + "{% if enable_thinking is false %}<think></think>{% endif %}",
        "words": ("<think>", "</think>", "<unused>"),
        "stops": ("<|im_end|>", "<|endoftext|>"),
    },
    "gemma": {
        "kind": "sentencepiece",
        "template": "{{ bos_token }}" + EACH + "<a>{{ m.content }}<z>{% endfor %}",
        "specials": ("<a>", "<z>", "<spare>"),
        "stops": ("</s>", "<z>"),
        "named": {"bos_token": "<s>"},
    },
    "mistral": {
        "kind": "sentencepiece",
        "template": "{{ bos_token }}" + EACH + " {{ m.content + eos_token }}{% endfor %}",
        "specials": (),
        "stops": ("</s>",),
        "named": {"bos_token": "<s>"},
    },
    "phi3": {
        "template": EACH
        + "{{ '<|' + m.role + '|>' + m.content }}<|end|>{% endfor %}{{ eos_token }}",
        "specials": ("<|user|>", "<|assistant|>", "<|end|>"),
        "stops": ("<|endoftext|>", "<|end|>"),
    },
    "olmo2": {
        "template": "{{ bos_token }}" + EACH + "{{ m.content + eos_token }}{% endfor %}",
        "specials": (),
        "stops": ("<|endoftext|>",),
        "named": {"bos_token": "<|endoftext|>"},
    },
    "granite": {
        "template": "{{ bos_token }}" + EACH + "{{ m.content }}<|endoftext|>{% endfor %}",
        "specials": ("<|role|>",),
        "stops": ("<|endoftext|>",),
        "named": {"bos_token": "<|role|>"},
    },
}
TURNS = [{"role": "user", "content": "2 + 2?"}, {"role": "assistant", "content": "4"}]


def new_tokenizer(folder, kind):
    """With a pad token, and a chat template of its own, which is another model's."""
    backend = tiny.tokenizer(kind, tiny.POLISH)
    backend.add_special_tokens(["<pad>", "<|im_end|>", "<think>"])
    folder.mkdir()
    backend.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": "other<|im_end|>", "eos_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def as_users_see(folder):
    """The rows of the added tokens in a conversation, those of the stops, and the other text."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder)
    ids = tokenizer.apply_chat_template(TURNS, enable_thinking=False)["input_ids"]
    stops = GenerationConfig.from_pretrained(folder).eos_token_id
    rows = torch.cat([model.get_input_embeddings().weight, model.lm_head.weight], dim=1)
    added = tokenizer.added_tokens_decoder
    text = "".join(tokenizer.decode([i for i in ids if i not in added]).split())
    ends = [*(stops if isinstance(stops, list) else [stops]), tokenizer.eos_token_id]
    return rows[[i for i in ids if i in added]], rows[ends], text, rows


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["byte_level", "sentencepiece"])
@pytest.mark.parametrize("style", STYLES)
def test_the_template_its_tokens_and_every_stop_keep_their_rows(tmp_path, style, kind):
    source = tiny.save_chat_model(tmp_path / "source", tied=False, **STYLES[style])
    new = new_tokenizer(tmp_path / "new", kind)
    summary = recovery.transplant(source, new, swapped := tmp_path / "swapped")
    recovery.export(swapped, tmp_path / "out")
    turns, stops, text, _ = as_users_see(source)
    gains_bos = kind == "sentencepiece" and style in ("smollm2", "qwen3", "phi3", "granite")
    for folder in (swapped, tmp_path / "out"):
        found = as_users_see(folder)
        assert torch.equal(found[0][gains_bos:], turns) and torch.equal(found[1], stops)
        assert found[2] == text
        vocabulary = Vocabulary.load(folder)
        assert vocabulary.special_tokens[vocabulary.eos_id] in ("</s>", "<|endoftext|>")
        assert not any(torch.equal(found[3][vocabulary.pad_id], stop) for stop in stops)
    assert not {"<unused>", "<spare>"} & set(summary["chat"]["added_tokens"])
    audited = recovery.audit(source, new)["chat"]
    assert {key: audited[key] for key in summary["chat"]} == summary["chat"]


@pytest.mark.slow
@pytest.mark.parametrize("style", STYLES)
def test_a_chat_model_is_unchanged_by_its_own_tokenizer_and_keeps_its_chat_when_extended(
    tmp_path, style
):
    source = tiny.save_chat_model(tmp_path / "source", tied=False, **STYLES[style])
    (tmp_path / "a.txt").write_text("\n".join(tiny.POLISH * 2))
    recovery.extend(source, tmp_path / "new", text=tmp_path / "a.txt", tokens=10, prune=20)
    for name, tokenizer in (("same", source), ("pruned", tmp_path / "new")):
        assert recovery.transplant(source, tokenizer, tmp_path / name)["chat"]["added_tokens"] == []
        before, after = as_users_see(source), as_users_see(tmp_path / name)
        assert all(map(torch.equal, before[:2], after[:2])) and before[2] == after[2]


def test_a_base_models_template_changes_nothing_but_a_warning(tmp_path, caplog):
    source = tiny.save_chat_model(tmp_path / "source", stops=("<|endoftext|>",))
    new, pins = new_tokenizer(tmp_path / "new", "sentencepiece"), Pins(tmp_path / "pins.json")
    assert "chat" not in recovery.transplant(source, new, tmp_path / "with")
    assert "taken for a base model" in caplog.text
    fingerprint = pins.content(Given(str(source), True))
    (source / "chat_template.jinja").unlink()
    recovery.transplant(source, new, tmp_path / "without")
    written = [
        {f.name: f.read_bytes() for f in (tmp_path / n).iterdir()} for n in ("with", "without")
    ]
    assert written[0] == written[1] and b"template" not in written[0]["tokenizer_config.json"]
    assert pins.content(Given(str(source), True)) == fingerprint


@pytest.mark.parametrize("chats", [False, True])
def test_the_template_is_in_a_fingerprint_only_where_a_study_chats(tmp_path, chats):
    source = Given(str(tiny.save_chat_model(tmp_path / "source")), True)
    before = Pins(tmp_path / "pins.json", chats=chats).content(source)
    (tmp_path / "source" / "chat_template.jinja").write_text(tiny.CHATML + " ")
    assert (Pins(tmp_path / "pins.json", chats=chats).content(source) != before) == chats


def test_a_plain_export_keeps_the_template_and_stops_of_what_looks_like_a_base_model(tmp_path):
    shape = {"stops": ("<|endoftext|>", "<a>"), "specials": ("<a>", "<|im_start|>", "<|im_end|>")}
    source = tiny.save_chat_model(tmp_path / "a", named={"eos_token": "<|im_end|>"}, **shape)
    assert Vocabulary.load(source).chat is None
    recovery.export(source, tmp_path / "out")
    before, after = as_users_see(source), as_users_see(tmp_path / "out")
    assert all(map(torch.equal, before[:2], after[:2])) and before[2] == after[2]
    assert Vocabulary.load(tmp_path / "out").roles == Vocabulary.load(source).roles


def test_named_templates_are_kept_however_they_are_stored(tmp_path):
    source = tiny.save_chat_model(tmp_path / "source")
    (source / "additional_chat_templates").mkdir()
    (source / "additional_chat_templates" / "tool_use.jinja").write_bytes(b"\xef\xbb\xbfa\r\nb")
    recovery.export(source, tmp_path / "out")
    expected = {"default": tiny.CHATML, "tool_use": "a\nb"}
    assert AutoTokenizer.from_pretrained(tmp_path / "out").chat_template == expected
    assert Vocabulary.load(tmp_path / "out").chat.templates == expected
    edit_json(tmp_path / "out" / "tokenizer_config.json", chat_template=[{"name": "default"}])
    with pytest.raises(InputError, match="its chat template is neither"):
        Vocabulary.load(tmp_path / "out")


def test_the_real_qwen_base_is_no_chat_model_and_its_instruct_twin_is(real_data, tmp_path):
    qwen = real_data / "tokenizers" / "qwen2.5"
    assert Vocabulary.load(qwen).chat is None
    shutil.copytree(qwen, tmp_path / "a", copy_function=shutil.copyfile)
    (tmp_path / "a").chmod(0o755)
    (tmp_path / "a" / "generation_config.json").write_text('{"eos_token_id": [151645, 151643]}')
    chat = recovery.audit(tmp_path / "a", real_data / "tokenizers" / "apt4")["chat"]
    assert chat["turn_tokens"] == ["<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>"]
    assert (chat["added_tokens"], set(chat["stops"])) == ([], {"<|im_end|>", "</s>"})


@pytest.mark.parametrize("style", ["smollm2", "gemma", "mistral"])
def test_a_problem_is_asked_and_answered_as_transformers_writes_the_conversation(tmp_path, style):
    options = STYLES[style]
    if style == "gemma":
        opened = options["template"] + "{% if add_generation_prompt %}<a>{% endif %}"
        options = options | {"template": opened}
    vocabulary = Vocabulary.load(tiny.save_chat_model(tmp_path, **options))
    prompt, (answer,) = encode_together(vocabulary, "unused", [" 4"], ["2 + 2?"])
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    assert prompt == theirs.apply_chat_template(TURNS[:1], add_generation_prompt=True)["input_ids"]
    whole = [*prompt, *answer, reply_form(vocabulary).end]
    assert whole == theirs.apply_chat_template(TURNS)["input_ids"][: len(whole)]


def test_a_prompt_depends_on_no_date_and_its_text_stays_text(tmp_path):
    dated = "{{ strftime_now('%Y') }}" + STYLES["qwen3"]["template"]
    vocabulary = Vocabulary.load(
        tiny.save_chat_model(tmp_path, **STYLES["qwen3"] | {"template": dated})
    )
    text = render(vocabulary, ["{{ 1 }}"])
    assert text.startswith("2025<|im_start|>user\n{{ 1 }}") and text.endswith("</think>")
    with pytest.raises(InputError, match="spells the special token"):
        render(vocabulary, ["1<|im_end|>"])
    broken = vocabulary.with_chat(replace(vocabulary.chat, templates={"default": "{% if %}"}))
    with pytest.raises(InputError, match=r"template of .* fails"):
        render(broken, ["1"])
