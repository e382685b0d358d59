import json
import random
import shutil

import numpy as np
import pytest
import torch
from scipy.optimize import brentq

import recovery
from data_gen.base.errors import InputError
from recovery.arms.transplant import methods, swap
from recovery.arms.transplant.methods import focus
from recovery.arms.transplant.methods.focus import mixtures
from recovery.arms.transplant.methods.omp import pursuit
from recovery.recipe.loader import load_recipe
from recovery.running.runner import open_run
from recovery.tokens.vocabulary import Vocabulary
from tests.recovery import tiny
from tests.recovery.arms.test_transplant import EMBEDDING, HEAD, edit_tensors, routes, tensors

pytestmark = pytest.mark.slow

BIAS = "lm_head.bias"


@pytest.fixture(scope="module")
def polish(tmp_path_factory):
    return tiny.save_tokenizer(tmp_path_factory.mktemp("polish"), "sentencepiece", tiny.POLISH)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tiny.save_model(tmp_path_factory.mktemp("base"), tied=False, padding=5)
    edit_tensors(folder, lambda w: w.update({BIAS: torch.linspace(-1, 1, len(w[HEAD]))}))
    return folder


def save_donor(folder, tokenizer, **shape):
    vocabulary = Vocabulary.load(tokenizer)
    tiny.model("llama", vocabulary.size + 2, width=24, **shape).save_pretrained(folder)
    vocabulary.save(folder)
    return folder


@pytest.fixture(scope="module")
def donor(tmp_path_factory, polish):
    return save_donor(tmp_path_factory.mktemp("donor"), polish, tied=False, seed=1)


def write_text(path, seed=0):
    rng, words = random.Random(seed), " ".join(tiny.POLISH + tiny.ENGLISH).split()
    documents = [" ".join(rng.choices(words, k=20)) for _ in range(80)]
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    return path


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return write_text(tmp_path_factory.mktemp("text") / "text.jsonl")


def anchors_of(out, target):
    copied = [row for row in routes(out) if row["route"] == "copied"]
    return {row["id"]: row["source_ids"][0] for row in copied if row["id"] not in target.byte_twins}


def plain_omp(wanted, atoms, count):
    """One token, with the whole fit redone at each step."""
    chosen, residual = [], wanted
    for _ in range(count):
        scores = np.abs(atoms @ residual)
        scores[chosen] = -1
        chosen.append(int(scores.argmax()))
        weights = np.linalg.lstsq(atoms[chosen].T, wanted)[0]
        residual = wanted - weights @ atoms[chosen]
    return chosen, weights


@pytest.mark.parametrize("tied", [False, True])
def test_omp_equals_the_plain_definition(base, polish, tmp_path, monkeypatch, tied):
    monkeypatch.setattr(swap, "BLOCK_ROWS", 7)
    monkeypatch.setattr(pursuit, "_BATCH", 5)
    donor, out = save_donor(tmp_path / "donor", polish, tied=tied), tmp_path / "out"
    summary = recovery.transplant(base, polish, out, method="omp", donor=donor, anchors=6)
    anchors = anchors_of(out, Vocabulary.load(polish))
    new = [row["id"] for row in routes(out) if row["route"] == "omp"]
    assert summary["routes"]["omp"] == len(new) > 20
    before, after, lent = tensors(base), tensors(out), tensors(donor)
    for name in (EMBEDDING, HEAD, BIAS):
        guide = lent[EMBEDDING if tied or name == EMBEDDING else HEAD].double().numpy()
        shared = before[name][list(anchors.values())].double().numpy()
        for i in new:
            chosen, weights = plain_omp(guide[i], guide[list(anchors)], 6)
            np.testing.assert_allclose(after[name][i], weights @ shared[chosen], atol=1e-5)


def test_the_pursuit_survives_repeated_atoms_and_an_exact_fit():
    generator = torch.Generator().manual_seed(0)
    atoms = torch.randn(4, 12, generator=generator).repeat(3, 1)
    atoms[5] = 0
    outside = torch.randn(12, generator=generator)
    wanted = torch.stack([atoms[0], 2 * atoms[1] - atoms[2], torch.zeros(12), outside])
    chosen, weights = pursuit.pursue(wanted, atoms, 10)
    fitted = (weights[:, :, None] * atoms[chosen]).sum(1)
    torch.testing.assert_close(fitted, wanted @ torch.linalg.pinv(atoms[:4]) @ atoms[:4])
    assert weights.count_nonzero(1).max() <= 4


def test_omp_undoes_a_rotation_between_donor_and_source(base, polish, tmp_path):
    """What the method rests on. The default is more anchors than these tables are wide."""
    donor = tmp_path / "donor"
    recovery.transplant(base, polish, donor, method="random")
    truth = {name: tensor.clone() for name, tensor in tensors(donor).items()}
    turn = torch.linalg.qr(torch.randn(16, 16, generator=torch.Generator().manual_seed(0))).Q
    edit_tensors(donor, lambda w: w.update({name: w[name] @ turn for name in (EMBEDDING, HEAD)}))
    recovery.transplant(base, polish, tmp_path / "out", method="omp", donor=donor)
    for name in (EMBEDDING, HEAD):
        torch.testing.assert_close(tensors(tmp_path / "out")[name], truth[name], atol=1e-4, rtol=0)


def plain_sparsemax(scores):
    """By its definition: the shift after which the positive scores sum to one."""
    shift = brentq(lambda t: np.maximum(scores - t, 0).sum() - 1, scores.min() - 1, scores.max())
    return np.maximum(scores - shift, 0)


def test_focus_equals_the_plain_definition(base, polish, text, tmp_path, monkeypatch):
    monkeypatch.setattr(swap, "BLOCK_ROWS", 7)
    monkeypatch.setattr(mixtures, "BLOCK_ROWS", 5)
    recovery.transplant(base, polish, tmp_path / "fvt")
    recovery.transplant(base, polish, tmp_path / "out", method="focus", text=text)
    target = Vocabulary.load(polish)
    encoded = [target.encode(json.loads(line)["text"])[1:] for line in text.open()]
    common = np.bincount(np.concatenate(encoded), minlength=target.size) >= 10
    vectors = mixtures.train_vectors(list(map(np.array, encoded)), target, 0).double().numpy()
    assert (vectors.any(1) == common).all()
    vectors[common] /= np.linalg.norm(vectors[common], axis=1, keepdims=True)
    anchors = {i: j for i, j in anchors_of(tmp_path / "out", target).items() if common[i]}
    new = [row["id"] for row in routes(tmp_path / "fvt") if row["route"] == "pieces"]
    mixed = [row["id"] for row in routes(tmp_path / "out") if row["route"] == "focus"]
    assert mixed == [i for i in new if common[i]]
    assert 10 < len(mixed) < len(new)
    before, after = tensors(base), tensors(tmp_path / "out")
    for name in (EMBEDDING, HEAD, BIAS):
        expected = tensors(tmp_path / "fvt")[name].clone()
        for i in mixed:
            weights = torch.tensor(plain_sparsemax(vectors[list(anchors)] @ vectors[i])).float()
            expected[i] = weights @ before[name][list(anchors.values())]
        torch.testing.assert_close(after[name], expected)


def test_focus_depends_only_on_contents_and_seed(base, polish, text, tmp_path):
    def written(name, text, seed):
        recovery.transplant(base, polish, tmp_path / name, method="focus", text=text, seed=seed)
        return {file.name: file.read_bytes() for file in (tmp_path / name).iterdir()}

    first = written("a", text, 2**40 + 1)
    assert first == written("b", shutil.copy(text, tmp_path / "copy.jsonl"), 2**40 + 1)
    assert first["model.safetensors"] != written("c", text, 2)["model.safetensors"]


def test_focus_says_when_it_leaves_text_unread(base, polish, text, tmp_path, monkeypatch):
    monkeypatch.setattr(focus, "MOST_TOKENS", 2000)
    (warning,) = recovery.transplant(base, polish, tmp_path, method="focus", text=text)["warnings"]
    assert "first 2,000 tokens" in warning


def test_the_command(cli, base, polish, donor, text, tmp_path, monkeypatch):
    command = ("transplant", base, "--tokenizer", polish, "--method")
    assert " focus " in cli(*command, "focus", "--text", text, "--out", tmp_path / "a").out
    fitted = cli(*command, "omp", "--donor", donor, "--out", tmp_path / "b", "--json")
    assert json.loads(fitted.out)["anchors"] == 64

    (tmp_path / "empty.txt").write_text("\n")
    (tmp_path / "short.txt").write_text("Zażółć gęślą jaźń\n")
    (tmp_path / "other.jsonl").write_text('{"body": "a"}\n')
    diverged = shutil.copytree(donor, tmp_path / "diverged")
    edit_tensors(diverged, lambda weights: weights[HEAD][300].fill_(torch.inf))
    for arguments, reason in [
        (["focus"], "Give --text"),
        (["focus", "--text", tmp_path / "none.txt"], "No file matches"),
        (["focus", "--text", tmp_path / "empty.txt"], "is empty"),
        (["focus", "--text", tmp_path / "short.txt"], "occurs 10 times"),
        (["focus", "--text", tmp_path / "other.jsonl"], "line 1"),
        (["omp"], "needs a donor"),
        (["omp", "--donor", base], "trained with the new tokenizer"),
        (["omp", "--donor", diverged], "infinite"),
        (["omp", "--donor", donor, "--anchors", 0], "anchors is 0"),
        (["fvt", "--donor", donor], "only the method omp"),
        (["fvt", "--anchors", 8], "only the method omp"),
        (["fvt", "--text", text], "only the method focus"),
    ]:
        refused = cli(*command, *arguments, "--out", tmp_path / "out")
        assert (refused.code, refused.out) == (2, "")
        assert reason in refused.err
        assert not (tmp_path / "out").exists()
    monkeypatch.setattr(methods, "find_spec", lambda name: None)
    assert (
        "tokenizer-recovery[focus]"
        in cli(*command, "focus", "--text", text, "--out", tmp_path / "out").err
    )


@pytest.fixture
def study(base, polish, text, tmp_path):
    """Runs a study's transplant stage, and returns its folder."""

    def run(steps=3, **transplant):
        recipe = {
            "base": str(base),
            "tokenizer": str(polish),
            "transplant": {k: v if k == "method" else str(v) for k, v in transplant.items()},
            "corpus": {"held_out_bytes": 500, "sources": {"a": {"path": str(text), "share": 1}}},
            "pretraining": {"steps": steps, "step_tokens": 1024, "sequence_length": 64},
        }
        (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
        recovery.run(tmp_path / "recipe.yaml", out=tmp_path / "run", only="transplant")
        _, outputs = open_run(load_recipe(tmp_path / "recipe.yaml"), tmp_path / "run")
        assert outputs.is_finished("transplant")
        return outputs.folder("transplant")

    return run


def test_a_study_knows_its_donor_by_content(study, donor, base, tmp_path):
    with pytest.raises(InputError, match="trained with the new tokenizer"):
        study(method="omp", donor=base)
    assert not (tmp_path / "run" / "stages").exists()
    first = study(method="omp", donor=donor)
    assert json.loads((first / "model" / "transplant.json").read_text())["routes"]["omp"] > 20
    moved = shutil.copytree(donor, tmp_path / "moved")
    assert study(method="omp", donor=moved) == first
    edit_tensors(moved, lambda weights: weights[HEAD][300].neg_())
    assert study(method="omp", donor=moved) != first


def test_a_study_knows_its_text_by_content(study, text, tmp_path):
    with pytest.raises(InputError, match="No file matches"):
        study(method="focus", text=tmp_path / "moved.jsonl")
    with pytest.raises(InputError, match=r"set transplant\.text"):
        study(steps=0, method="focus")
    assert not (tmp_path / "run" / "stages").exists()
    first = study(method="focus", text=text)
    moved = shutil.copy(text, tmp_path / "moved.jsonl")
    assert study(method="focus", text=moved) == first
    assert study(method="focus", text=write_text(moved, seed=1)) != first


@pytest.mark.parametrize("names_text", [False, True])
def test_focus_never_reads_held_out_text(study, text, tmp_path, monkeypatch, names_text):
    read, sentences = [], mixtures.read_sentences

    def spy(documents, *more):
        read.extend(documents)
        return sentences(read, *more)

    monkeypatch.setattr(mixtures, "read_sentences", spy)
    study(method="focus", **({"text": text} if names_text else {}))
    (file,) = (tmp_path / "run").glob("stages/corpus-*/held_out.json")
    (held_out,) = json.loads(file.read_text()).values()
    assert len(read) > 10 and held_out
    assert not set(held_out) & set(read)
