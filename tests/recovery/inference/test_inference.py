"""The batched, prefix-sharing model against the plainest way to compute the same."""

import json
import math
from contextlib import nullcontext

import pytest
import torch
from transformers import GenerationConfig

from data_gen.items import ProbeSettings, probe_prompts
from data_gen.problems import ProblemSettings, split_of
from evals.language_model import Request
from recovery import InputError
from recovery.inference import batches
from recovery.inference.completion import ending
from recovery.inference.transformers_model import TransformersModel
from recovery.packing import reader
from recovery.packing.attention import takes_packing
from recovery.packing.layout import Memory
from recovery.tokens.answers import encode_together
from recovery.tokens.vocabulary import Vocabulary
from tests.recovery import tiny
from tests.recovery.training_kit import PACKING_FAMILIES

PROMPTS = probe_prompts(
    ProblemSettings(digits=[1, 2], list_length=3), ProbeSettings(items=4, shots=0)
)
REQUESTS = [Request(prompt.text, prompt.candidates) for prompt in PROMPTS]


@torch.no_grad()
def next_logprobs(model, ids):
    return model.model(torch.tensor([ids]), use_cache=False).logits[0].log_softmax(-1)


def plain_logprob(model, prompt, candidate):
    ids, start = model.vocabulary.encode(prompt + candidate), len(model.vocabulary.encode(prompt))
    logprobs = next_logprobs(model, ids)
    ends = [i for i in range(model.vocabulary.size) if model.vocabulary.decode([i])[:1] == "\n"]
    answer = sum(logprobs[place - 1, ids[place]] for place in range(start, len(ids)))
    return float(answer + logprobs[-1, ends].logsumexp(0))


def plain_greedy(model, prompt, limit):
    ids, written = model.vocabulary.encode(prompt), []
    while not (end := ending(model.vocabulary, written, limit)):
        written.append(int(next_logprobs(model, ids + written)[-1].argmax()))
    return end


def assert_equals_plain(model, requests=REQUESTS):
    done = []
    responses = model.respond(requests, 12, done.append)
    assert len(done) == len(requests)
    for request, response in zip(requests, responses, strict=True):
        assert (response.completion, response.cut_off) == plain_greedy(model, request.prompt, 12)
        plain = [plain_logprob(model, request.prompt, one) for one in request.candidates]
        assert response.logprobs == pytest.approx(plain, abs=1e-4)
    return responses


@pytest.mark.parametrize("stage", ["pretrain.subject", "pretrain.comparator"])
def test_trained_arms_answer_as_the_plain_path_does(small, stage, monkeypatch):
    monkeypatch.setitem(batches._TOKENS, "cpu", 200)
    monkeypatch.setitem(reader._PASS_TOKENS, "cpu", 50)
    monkeypatch.setitem(reader._MOST_LOGITS, "cpu", 5000)
    responses = assert_equals_plain(TransformersModel(small.stage(stage) / "model", "fp32"))
    assert len({len(response.completion) for response in responses}) > 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {}) for family in sorted(set(PACKING_FAMILIES) - {"gemma2"})),
        # Under a lower bound, rounding would decide between tokens that all reach it.
        ("gemma2", {"final_logit_softcapping": 3.0}),
        ("mistral", {"sliding_window": 5}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}),
        ("mixtral", {}),
    ],
)
def test_every_family_answers_as_the_plain_path_does(tmp_path, family, options):
    kind = "unigram" if family == "llama" else "byte_level"
    # Weights this large make the context matter.
    tiny.save_model(tmp_path, family, kind, padding=8, initializer_range=0.3, **options)
    GenerationConfig(repetition_penalty=5.0).save_pretrained(tmp_path)
    model = TransformersModel(tmp_path, "fp32")
    assert takes_packing(model.model) == (family in PACKING_FAMILIES)
    assert_equals_plain(model)


@pytest.mark.slow
def test_guessing_how_answers_go_on_spares_passes_and_changes_nothing(tmp_path, monkeypatch):
    # An untrained model with tied tables repeats its last token, so guesses come true.
    model, passes = TransformersModel(tiny.save_model(tmp_path, "llama"), "fp32"), []
    model.model.base_model.register_forward_hook(lambda *_: passes.append(1))
    model.respond(REQUESTS, 12, lambda _: None)
    with_guesses = len(passes)
    assert_equals_plain(model)
    passes.clear()
    monkeypatch.setitem(reader._IDLE_ROWS, "cpu", 0)
    model.respond(REQUESTS, 12, lambda _: None)
    assert with_guesses < len(passes) - 2


@pytest.mark.parametrize(
    ("family", "options"),
    [("gpt2", {}), ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 4.0}})],
)
def test_no_pass_reaches_beyond_the_completion_where_that_would_matter(tmp_path, family, options):
    model, reached = TransformersModel(tiny.save_model(tmp_path, family, **options), "fp32"), []
    model.model.base_model.register_forward_pre_hook(
        lambda _, __, named: reached.append(int(named["position_ids"].max())), with_kwargs=True
    )
    prompt = "1 2 3 4 5 6 7 8 9 " * 2 + "1 2 2 2"
    model.respond([Request(prompt, [" 1"])], 12, lambda _: None)
    assert max(reached) < model.count_tokens(prompt) + 12


def fixed_shots():
    settings = ProbeSettings(items=16, shots=3, fixed_shots=True)
    prompts = probe_prompts(ProblemSettings(digits=[2], list_length=3), settings)
    return [Request(prompt.text, prompt.candidates) for prompt in prompts]


def test_repeated_and_nested_prompts_answer_as_the_plain_path_does(small):
    first = REQUESTS[0]
    odd = [first, Request(first.prompt, [" 1", " 12", " 1"]), Request(first.prompt + " 1", [])]
    model = TransformersModel(small.stage("base") / "model", "fp32")
    assert_equals_plain(model, [*odd, *fixed_shots()[::4], first])


def test_a_beginning_that_prompts_share_is_computed_once(small):
    model = TransformersModel(small.stage("base") / "model", "fp32")
    requests, fed = fixed_shots(), []
    model.model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: fed.append(inputs[0].numel())
    )
    responses = model.respond(requests, 12, lambda _: None)
    texts = [one.prompt + end for one in requests for end in one.candidates]
    encoded = [model.vocabulary.encode(text) for text in texts]
    distinct = {tuple(ids[:end]) for ids in encoded for end in range(1, len(ids) + 1)}
    assert len(distinct) <= sum(fed) <= len(distinct) + sum(len(r.completion) for r in responses)
    assert sum(fed) < sum(map(len, encoded)) / 6


@pytest.mark.parametrize("most_rows", [150, 10])
def test_batches_shrink_when_memory_runs_out(small, monkeypatch, most_rows):
    write = Memory.write

    def write_within(memory, name, first, rows):
        if first + len(rows) > most_rows:
            raise torch.OutOfMemoryError
        return write(memory, name, first, rows)

    monkeypatch.setattr(Memory, "write", write_within)
    model = TransformersModel(small.stage("base") / "model", "fp32")
    assert sum(model.count_tokens(one.prompt) for one in REQUESTS) > most_rows
    with nullcontext() if most_rows > 10 else pytest.raises(torch.OutOfMemoryError):
        assert_equals_plain(model)


@pytest.mark.parametrize("stage", ["pretrain.subject", "pretrain.comparator"])
def test_bits_per_byte_counts_each_token_once_and_divides_by_bytes(small, stage):
    model = TransformersModel(small.stage(stage) / "model", "fp32")
    documents, nats = ["Żeglarz niesie zielony płaszcz nad rzeką.", "The baker."], 0
    for document in documents:
        ids = model.vocabulary.encode(document)
        ids = ids if model.vocabulary.bos_id is not None else [model.vocabulary.eos_id, *ids]
        for place in range(1, len(ids)):
            nats -= float(next_logprobs(model, ids[(place - 1) // 3 * 3 : place])[-1, ids[place]])
    expected = nats / math.log(2) / len("".join(documents).encode())
    assert model.bits_per_byte(documents, 4) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("text", "limit", "expected"),
    [
        (" 46\n\nQ", 20, (" 46\n", False)),
        ("\n \n46\n", 20, ("\n \n46\n", False)),
        (" 46\n", 4, (" 46\n", False)),
        (" 467\n", 4, (" 467", True)),
        (" 46", 20, None),
    ],
)
def test_a_completion_ends_with_its_first_line_or_at_the_limit(small, text, limit, expected):
    vocabulary = Vocabulary.load(small.stage("base") / "model")
    assert ending(vocabulary, vocabulary.encode(text), limit) == expected


@pytest.mark.parametrize("textless", [0, 99_999])
def test_a_token_without_text_ends_a_completion(small, textless):
    vocabulary = Vocabulary.load(small.stage("base") / "model")
    ids = [*vocabulary.encode(" 4"), textless, *vocabulary.encode("6\n")]
    assert ending(vocabulary, ids, 20) == (" 4", False)


def test_a_prompt_that_merges_with_its_answer_is_refused(small):
    with pytest.raises(InputError, match="joins the end of the prompt"):
        encode_together(Vocabulary.load(small.stage("base") / "model"), "A: ", ["the"])


@pytest.mark.slow
def test_the_validation_problems_are_none_of_the_probes(tmp_path, cli):
    model, asked = tiny.save_model(tmp_path / "model"), []
    for flags in ([], ["--validation"]):
        out = tmp_path / "results.jsonl"
        assert (
            cli("probe", model, "--out", out, "--items=4", "--set=probe.shots=0", *flags).code == 0
        )
        asked.append({split_of(json.loads(line)["problem"]) for line in out.open()})
    assert asked == [{"probe"}, {"validation"}]
