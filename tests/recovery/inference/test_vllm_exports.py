"""Exported models, loaded in plain vLLM."""

import pytest

from data_gen.items import ProbeSettings, probe_prompts
from evals.language_model import Request
from recovery.inference.engines import load_language_model
from recovery.tokens.vocabulary import Vocabulary
from tests.recovery.inference.vllm_kit import NEEDS_VLLM, PROBLEMS

pytestmark = NEEDS_VLLM


def test_an_export_loads_in_plain_vllm_with_the_ids_it_was_trained_on(subject, tmp_path):
    from vllm import LLM, SamplingParams

    from recovery.exports.portable import write_portable

    prompts = [one.text for one in probe_prompts(PROBLEMS, ProbeSettings(items=4, shots=2))]
    assert write_portable(subject, tmp_path, prompts).model_type == "llama"
    options = {"dtype": "float32", "enforce_eager": True, "gpu_memory_utilization": 0.04}
    sampling = SamplingParams(temperature=0, stop="\n", include_stop_str_in_output=True)
    outputs = LLM(str(tmp_path), **options).generate([*prompts, " 12 ż"], sampling)
    own = load_language_model(subject, "fp32", "transformers")
    assert [one.prompt_token_ids for one in outputs] == own.vocabulary.encode_batch(
        [*prompts, " 12 ż"]
    )
    expected = own.respond([Request(text, []) for text in prompts], 64, lambda _: None)
    assert [one.outputs[0].text for one in outputs[:-1]] == [one.completion for one in expected]


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_an_exported_chat_model_has_its_ids_and_logits_in_plain_vllm(tmp_path, family):
    import torch
    from transformers import AutoModelForCausalLM
    from vllm import LLM, SamplingParams

    import recovery
    from recovery.tokens.conversations import render
    from tests.recovery import tiny

    shape = {"width": 64, "head_dim": 32, "rope_parameters": {"rope_theta": 50.0}}
    source = tiny.shake(tiny.save_chat_model(tmp_path / "source", family, **shape))
    new = tiny.save_tokenizer(tmp_path / "new", "sentencepiece", tiny.POLISH)
    recovery.transplant(source, new, swapped := tmp_path / "swapped")
    recovery.export(swapped, tmp_path / "out")
    options = {"dtype": "float32", "enforce_eager": True, "gpu_memory_utilization": 0.04}
    (found,) = LLM(str(tmp_path / "out"), **options).chat(
        [{"role": "user", "content": tiny.POLISH[0]}],
        SamplingParams(temperature=0, max_tokens=1, logprobs=10),
    )
    vocabulary = Vocabulary.load(swapped)
    ids = vocabulary.encode_rendered(render(vocabulary, [tiny.POLISH[0]]))
    assert found.prompt_token_ids == ids
    logits = AutoModelForCausalLM.from_pretrained(swapped)(torch.tensor([ids])).logits
    expected, theirs = logits[0, -1].log_softmax(-1).tolist(), found.outputs[0].logprobs[0]
    assert {i: one.logprob for i, one in theirs.items()} == pytest.approx(
        {i: expected[i] for i in theirs}, abs=1e-4
    )
