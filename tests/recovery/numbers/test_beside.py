"""Grafts that leave an arm its own digits."""

import signal

import pytest
import torch
from torch.nn.utils import parameters_to_vector

from data_gen.examples import training_examples
from data_gen.problems import ProblemSettings
from evals.language_model import Request
from recovery.compute import stops
from recovery.cures.schedule import make_schedule
from recovery.cures.stages import posttrain
from recovery.cures.step import meter_of
from recovery.numbers import folders
from recovery.numbers.gradient import add_gradient
from recovery.numbers.grafts import GraftResponder
from recovery.numbers.methods import Graft
from recovery.numbers.settings import Description, EncodingSettings
from recovery.tokens.answers import encode_together
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.models import load_model
from tests.recovery import tiny
from tests.recovery.training_kit import metrics, training_run

PROMPT = "7 + 1 = 8\nIle to 12,5 + 30?"


def grafted(arm, name):
    settings = EncodingSettings(unit=50, places=(3, 1))
    return folders.grafted(arm, Description(name=name, settings=settings, beside=True))


@pytest.mark.parametrize("kind", ["byte_level", "sentencepiece"])
@pytest.mark.parametrize("name", ["digits", "place_role", "xval", "fone", "bittokens"])
def test_a_graft_starts_as_its_arm_and_is_loaded_as_it_was_trained(tmp_path, name, kind):
    arm = tiny.save_model(tmp_path / "arm", kind=kind, initializer_range=0.3)
    model, description = grafted(arm, name)
    row = model.encoding.row(PROMPT, " 42,5")
    prompt, (answer,) = encode_together(Vocabulary.load(arm), PROMPT, [" 42,5\n"])
    assert [token.id for token in row.tokens] == prompt + answer
    logprobs = load_model(arm)(torch.tensor([prompt + answer])).logits[0].log_softmax(-1)
    own = -logprobs[len(prompt) - 1 : -1][range(len(answer)), answer].sum()
    assert model.costs([row])[1].item() == pytest.approx(own.item(), abs=1e-4)

    add_gradient(model, [row], 100)
    for weight in model.encoding.parameters():
        assert weight.grad.any()
        weight.data -= 1e-3 * weight.grad.sign()
    cost = model.costs([row])[1].item()
    assert (cost == pytest.approx(own.item(), abs=1e-4)) == (name == "digits")
    folders.save(model, description, tmp_path / "graft")
    assert folders.load(tmp_path / "graft").costs([row])[1].item() == pytest.approx(cost)


def test_digits_get_their_place_and_their_numbers_order_in_the_line(tmp_path):
    encoding = grafted(tiny.save_model(tmp_path), "place_role")[0].encoding
    row = encoding.row(PROMPT, " 42,5")
    marks = [token.marks for token in row.tokens if token.marks]
    assert marks == [(1, 1), (1, 2), (1, 3), (2, 1), (1, 1), (33, 1), (2, 2), (1, 2)]


@pytest.mark.parametrize("name", ["xval", "bittokens"])
def test_a_value_keeps_its_sign(tmp_path, name):
    encoding = grafted(tiny.save_model(tmp_path), name)[0].encoding
    marks = [token.marks for token in encoding.prompt("-12,5 - 3 =") if token.marks]
    assert marks == [(1, -12.5), (1, 3)]


def test_digits_that_an_arm_writes_itself_are_never_rounded(tmp_path):
    folders.save(*grafted(tiny.save_model(tmp_path / "arm"), "xval"), tmp_path / "graft")
    method = Graft(encoding="xval", problems=ProblemSettings(), learning_rates=1e-5)
    probed = method.load(tmp_path / "graft")
    probed.model.answers = lambda *_: [(" 41.777\n", False)]
    (response,) = probed.respond([Request("40 + 2 =", ())], 8, lambda _: None)
    assert response.completion == " 41.777\n"


def test_a_probed_graft_reports_each_request_before_it_starts_the_next_batch(tmp_path):
    folders.save(*grafted(tiny.save_model(tmp_path / "arm"), "place_role"), tmp_path / "graft")
    probed = GraftResponder(tmp_path / "graft", more_bytes=0)
    short, long, other = (Request(text, ()) for text in ("1 + 2 =", "100 + 200 =", "3 + 4 ="))
    events = []
    probed.model.backbone.base_model.register_forward_hook(lambda *_: events.append("pass"))
    probed.respond([short, long, other], 1, events.append)
    assert events == ["pass", short, other, "pass", long]


def to_train(tmp_path):
    arm, problems = tiny.save_model(tmp_path / "arm"), ProblemSettings(digits=[1], decimals=[0])
    method = Graft(encoding="place_role", problems=problems, learning_rates=1e-3)
    schedule = make_schedule(
        training_examples(problems, shots=0, wordings="probe", stem_share=0, seed=0),
        {"subject": meter_of(method, Vocabulary.load(arm))},
        step_name="place_role",
        budget_tokens=400,
        problems_per_update=2,
        rollouts=None,
    )
    return arm, method, schedule


@pytest.mark.slow
def test_stochastic_rounding_keeps_a_grafts_small_updates(tmp_path):
    arm, method, schedule = to_train(tmp_path)
    load_model(arm, torch.bfloat16).save_pretrained(arm)

    def update(name, **how):
        posttrain(training_run(arm, tmp_path / name, learning_rate=1e-6, **how), schedule, method)
        models = folders.load(tmp_path / name / "model").backbone, load_model(arm)
        new, old = (parameters_to_vector(m.base_model.layers.parameters()) for m in models)
        return new, new - old

    _, exact = update("exact")
    weights, kept = update("rounded", precision="bf16")
    assert torch.equal(weights, weights.bfloat16().float())
    assert (kept @ exact / (exact @ exact)).item() == pytest.approx(1, abs=0.2)


@pytest.mark.slow
def test_a_stopped_graft_resumes_to_the_unbroken_result(tmp_path):
    arm, method, schedule = to_train(tmp_path)
    whole, part, heard = tmp_path / "whole", tmp_path / "part", []
    posttrain(training_run(arm, whole), schedule, method)
    stopping = training_run(arm, part, progress=lambda *_: stops.ask(signal.SIGTERM))
    with stops.handled(), pytest.raises(stops.Stopped):
        posttrain(stopping, schedule, method)
    posttrain(training_run(arm, part, progress=lambda *n: heard.append(n)), schedule, method)
    assert len(heard) == len(schedule.steps) - 1 > 0
    assert metrics(part) == metrics(whole)
    weights = (folders.load(out / "model").state_dict() for out in (whole, part))
    torch.testing.assert_close(*weights, atol=0, rtol=0)
