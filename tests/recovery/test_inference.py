"""The batched, prefix-sharing model against the plainest way to compute the same."""

import math

import pytest
import torch

from data_gen.items import ProbeSettings, probe_prompts
from data_gen.problems import ProblemSettings
from evals.language_model import Request
from recovery import InputError
from recovery.arms.answers import encode_together
from recovery.arms.vocabulary import Vocabulary
from recovery.inference import transformers_model
from recovery.inference.completion import ending
from recovery.inference.transformers_model import TransformersModel
from tests.recovery import tiny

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


def assert_equals_plain(model):
    done = []
    responses = model.respond(REQUESTS, 12, done.append)
    assert len(done) == len(REQUESTS)
    for request, response in zip(REQUESTS, responses, strict=True):
        assert (response.completion, response.cut_off) == plain_greedy(model, request.prompt, 12)
        plain = [plain_logprob(model, request.prompt, one) for one in request.candidates]
        assert response.logprobs == pytest.approx(plain, abs=1e-4)
    return responses


@pytest.mark.parametrize("stage", ["pretrain.subject", "pretrain.comparator"])
def test_trained_arms_answer_as_the_plain_path_does(small, stage, monkeypatch):
    monkeypatch.setattr(transformers_model, "_BATCH_TOKENS", 300)
    responses = assert_equals_plain(TransformersModel(small.stage(stage) / "model", "fp32"))
    assert len({len(response.completion) for response in responses}) > 1


@pytest.mark.parametrize(("family", "kind"), [("llama", "unigram"), ("gpt2", "byte_level")])
def test_other_families_answer_as_the_plain_path_does(tmp_path, family, kind):
    tiny.save_model(tmp_path, family, kind, padding=8)
    assert_equals_plain(TransformersModel(tmp_path, "fp32"))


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
