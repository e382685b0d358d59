"""Aligning two tokenizers, the teacher's targets, and the gradient of the balanced loss."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import recovery
from recovery.cures.step import meter_of
from recovery.machine.small_runs import first_gradient
from recovery.steps.distillation import Distillation
from recovery.steps.distillation.cells import Cells
from recovery.steps.distillation.loss import Lesson
from recovery.steps.text import TextTraining
from recovery.tokens.alignment import Aligner
from recovery.tokens.conversations import render
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.models import load_model
from recovery.training.rows import TokenRow
from tests.recovery import tiny
from tests.recovery.repair_kit import fit, schedule_of, supply, swap, write_texts
from tests.recovery.training_kit import training_run

KINDS = [(a, b) for a in ("byte_level", "sentencepiece") for b in ("byte_level", "sentencepiece")]


@pytest.fixture(scope="module", params=KINDS, ids=str)
def aligner(request, tmp_path_factory):
    return Aligner(
        *map(Vocabulary.load, swap(tmp_path_factory.mktemp("pair"), kinds=request.param))
    )


def spelt(vocabulary, ids):
    return b"".join(vocabulary.token_bytes[i] or b"" for i in ids)


@given(st.text(st.sampled_from("the żółć fox 12\n😀"), min_size=1).map(lambda text: f"a{text}"))
def test_at_every_place_both_have_read_the_same_bytes(aligner, text):
    ids = aligner.student.encode(text)
    (found,) = aligner.align([ids])
    # A teacher without BOS gets the end of a document for the student's.
    lacks_bos = aligner.teacher.bos_id is None and ids[0] == aligner.student.bos_id
    start = [aligner.teacher.eos_id] if lacks_bos else []
    assert found.ids == start + aligner.teacher.encode(text)
    for place in found.places:
        theirs = spelt(aligner.teacher, found.ids[: place.teacher + 1]) + place.begun
        assert theirs.lstrip() == spelt(aligner.student, ids[: place.student + 1]).lstrip()
    assert found.places[-1:] in ([], [(len(ids) - 1, len(found.ids) - 1, b"")])
    assert len(found.places) >= len(ids) - 3


def test_the_teacher_reads_a_conversation_as_its_own_template_writes_it(tmp_path):
    original = tiny.save_chat_model(tmp_path / "original")
    recovery.transplant(
        original, tiny.save_tokenizer(tmp_path / "new", "sentencepiece"), tmp_path / "swapped"
    )
    pair = [Vocabulary.load(one) for one in (original, tmp_path / "swapped")]
    theirs, own = (one.encode_rendered(render(one, ["2 + 2?", "4"])) for one in pair)
    assert Aligner(*pair).align([own])[0].ids == [pair[0].eos_id, *theirs]


def test_a_teachers_token_counts_for_the_cell_that_begins_what_is_left_of_it(aligner):
    teacher, student, cells = aligner.teacher, aligner.student, Cells(aligner)
    word = max(range(teacher.size), key=lambda i: len(teacher.token_bytes[i] or b""))
    spelling = teacher.token_bytes[word]
    begun = [b"", spelling[:2]]
    cells.learn(begun)
    logits = torch.zeros(2, teacher.size).index_fill(1, torch.tensor(word), 30)
    # Neither a token that is over nor one that began otherwise can be the one being written.
    logits[1, teacher.pieces([b"7", spelling[:2]])[0]] = 60
    for start, target in zip(begun, cells.targets(logits, begun, student.size), strict=True):
        assert target.max() == pytest.approx(1) == target.sum()
        assert spelling[len(start) :].startswith(student.token_bytes[target.argmax()])
    for token, root in enumerate(cells.of_token):
        assert (student.token_bytes[token] or b"").startswith(student.token_bytes[root] or b"")


@pytest.mark.parametrize("is_sampled", [False, True])
def test_with_one_tokenizer_the_gradient_is_that_of_the_plain_kl_balanced(tmp_path, is_sampled):
    teacher = tiny.shake(tiny.save_model(tmp_path / "teacher", "llama"))
    vocabulary, model = Vocabulary.load(teacher), load_model(teacher)
    words = [i for i in range(vocabulary.size) if (vocabulary.token_bytes[i] or b"").isalpha()]
    rows = [
        TokenRow([vocabulary.eos_id, *vocabulary.encode(text)], 1, 2.0)
        for text in ("The quick fox", "12 + 3")
    ]
    lesson = Lesson(training_run(teacher, tmp_path / "out"), vocabulary, teacher, 0.25, 0)
    expected, given = [], []
    for row, is_better in zip(rows, (False, True), strict=True):
        right = torch.tensor(row.ids[1:])
        theirs = model(torch.tensor([row.ids])).logits[0, :-1].detach()
        logits = theirs.index_add(1, torch.tensor(words), torch.ones(len(right), len(words)))
        logits[range(len(right)), right] += 5 if is_better else -5
        given.append(logits.softmax(-1))
        losses = (
            torch.nn.functional.cross_entropy(logits.requires_grad_(), one, reduction="sum")
            for one in (right, theirs.softmax(-1))
        )
        plain, taught = (torch.autograd.grad(loss, logits)[0] for loss in losses)
        share = 1 if is_sampled else 0 if is_better else 0.25
        expected.append(
            2 * ((1 - share) * plain + share * taught * min(10, plain.norm() / taught.norm()))
        )
    with torch.no_grad():
        _, found = lesson._gradient(torch.cat(given), rows, [is_sampled] * 2)
    torch.testing.assert_close(found, torch.cat(expected), atol=1e-4, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "granite", "mixtral"])
def test_the_gradient_does_not_depend_on_the_path_or_the_micro_batches(tmp_path, family):
    original, swapped = swap(tmp_path, family)
    keys = {"step_tokens": 150, "problems_per_step": 2, "shots": 1, "warmup_share": 0}
    method = Distillation(teacher=str(original), teacher_share=0.9, **keys)
    text = supply(original, swapped, write_texts(tmp_path))
    schedule, gradients = schedule_of(method, text, 300), []
    for one, compute in (
        (method, {}),
        (method, {"plain_paths": ["supervised"], "micro_batch_tokens": 1}),
        (TextTraining(**keys), {}),
    ):
        with first_gradient() as found:
            facts = fit(one, swapped, schedule, tmp_path / str(len(gradients)), compute=compute)
        gradients += found
        assert facts["tokens"] == schedule.cost(meter_of(method, text.subject)).tokens
        assert (facts.get("teacher_tokens", 0) > 150) == (one is method)
    fast, plain, untaught = gradients
    assert (fast - plain).norm() < 1e-4 * plain.norm() < 0.01 * (fast - untaught).norm()


@pytest.mark.slow
@pytest.mark.parametrize("plain_paths", [[], ["supervised"]])
def test_its_own_samples_bring_a_student_nearer_to_its_teacher(tmp_path, plain_paths):
    teacher = tiny.shake(tiny.save_model(tmp_path / "teacher", "llama"))
    student = tiny.save_model(tmp_path / "student", "llama", seed=1)
    method = Distillation(
        teacher=str(teacher), sampled_share=1, step_tokens=60, learning_rates=0.02
    )
    text = supply(teacher, student, write_texts(tmp_path))
    fit(
        method,
        student,
        schedule_of(method, text, 1200),
        tmp_path / "out",
        compute={"plain_paths": plain_paths},
    )
    ids = torch.tensor([text.subject.encode("The farmer sees 12 green apples.")])
    wanted, before, after = (
        load_model(one)(ids).logits[0].log_softmax(-1)
        for one in (teacher, student, tmp_path / "out" / "model")
    )
    assert (wanted.exp() * (wanted - after)).sum() < 0.8 * (wanted.exp() * (wanted - before)).sum()
