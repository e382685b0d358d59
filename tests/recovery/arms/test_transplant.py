import errno
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import recovery
from data_gen.base.errors import InputError
from recovery.arms.transplant import swap
from recovery.arms.transplant.faults import refuse_faulty, transplant_warnings
from recovery.arms.transplant.new_tokenizer import check_for_study
from recovery.arms.transplant.swap import transplant
from recovery.tokens.vocabulary import Vocabulary
from tests.recovery import tiny

EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


@pytest.fixture(scope="module")
def polish(tmp_path_factory):
    return tiny.save_tokenizer(tmp_path_factory.mktemp("polish"), "sentencepiece", tiny.POLISH)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("base"), tied=False, padding=5)


@pytest.fixture
def editable(base, tmp_path):
    return shutil.copytree(base, tmp_path / "model")


def tensors(folder):
    return {n: t for shard in folder.glob("*.safetensors") for n, t in load_file(shard).items()}


def routes(folder):
    return [json.loads(line) for line in (folder / swap.ROUTES).read_text().splitlines()]


def edit_tensors(folder, edit):
    weights = {name: tensor.clone() for name, tensor in tensors(folder).items()}
    edit(weights)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def plain_fvt(table, source, target):
    """FVT a token at a time, as its definition reads."""
    mean = table[: source.size].mean(0)
    rows = []
    for i, spelling in enumerate(target.token_bytes):
        name = target.backend.id_to_token(i)
        same = [j for j, other in enumerate(source.token_bytes) if other == spelling]
        if i == target.bos_id:
            ids = [source.eos_id if source.bos_id is None else source.bos_id]
        elif i == target.eos_id:
            ids = [source.eos_id]
        elif spelling is None:
            ids = [j for j, other in source.special_tokens.items() if other == name]
        elif i in target.byte_twins:
            ids = [j for j in same if j in source.byte_twins]
        else:
            ids = [j for j in same if j not in source.byte_twins] or source.pieces([spelling])[0]
        rows.append(table[ids].mean(0) if ids else mean)
    return torch.stack(rows)


@pytest.mark.parametrize("new", tiny.KINDS)
@pytest.mark.parametrize("old", tiny.KINDS)
def test_fvt_equals_the_plain_definition(tmp_path, monkeypatch, old, new):
    monkeypatch.setattr(swap, "BLOCK_ROWS", 7)
    model = tiny.save_model(tmp_path / "model", "llama", old, tied=False, padding=3)
    tokenizer = tiny.save_tokenizer(tmp_path / "tokenizer", new, tiny.POLISH)

    def add_bias_and_mark_padding(weights):
        weights["lm_head.bias"] = torch.linspace(-1, 1, len(weights[HEAD]))
        weights[EMBEDDING][-3:] = weights[HEAD][-3:] = 1e6

    edit_tensors(model, add_bias_and_mark_padding)
    summary = transplant(model, tokenizer, tmp_path / "out")
    source, target = Vocabulary.load(model), Vocabulary.load(tmp_path / "out")
    given = Vocabulary.load(tokenizer)
    assert target.token_bytes[: given.size] == given.token_bytes
    before, after = tensors(model), tensors(tmp_path / "out")
    for name in (EMBEDDING, HEAD, "lm_head.bias"):
        torch.testing.assert_close(after[name], plain_fvt(before[name], source, target))
    assert summary["routes"]["pieces"] > 10
    taken = [row["route"] for row in routes(tmp_path / "out")]
    assert summary["routes"] == {name: taken.count(name) for name in summary["routes"]}
    assert len(taken) == sum(summary["routes"].values()) == target.size


@pytest.mark.slow
@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_result_loads_in_plain_transformers(tmp_path, polish, family, tied):
    dtype, shard_size = (torch.bfloat16, "1GB") if tied else (torch.float16, "8KB")
    model = tiny.save_model(
        tmp_path / "model", family, tied=tied, padding=5, dtype=dtype, shard_size=shard_size
    )
    edit_json(model / "generation_config.json", suppress_tokens=[9999], forced_eos_token_id=9999)
    out = tmp_path / "out"
    assert transplant(model, polish, out)["tied"] == tied

    target = Vocabulary.load(polish)
    loaded, report = AutoModelForCausalLM.from_pretrained(out, output_loading_info=True)
    assert not any(report.values())
    embedding, head = loaded.get_input_embeddings(), loaded.get_output_embeddings()
    assert (embedding.weight is head.weight) == tied
    assert embedding.padding_idx is None
    assert len(embedding.weight) == len(head.weight) == target.size
    for config in (loaded.config, loaded.generation_config):
        assert (config.bos_token_id, config.eos_token_id) == (1, 2)
    assert loaded.generation_config.pad_token_id == 2
    assert "9999" not in (out / "generation_config.json").read_text()

    before, after = tensors(model), tensors(out)
    assert {t.dtype for t in after.values()} == {dtype}
    changed = [name for name in before if not torch.equal(before[name], after[name])]
    assert len(changed) == (1 if tied else 2)
    inputs = AutoTokenizer.from_pretrained(out)(" 12 ż\nA:", return_tensors="pt")
    assert inputs["input_ids"].tolist() == [target.encode(" 12 ż\nA:")]
    assert loaded.float()(**inputs).logits.isfinite().all()


@pytest.mark.parametrize(
    ("family", "kind"),
    [("qwen2", "byte_level"), ("llama", "sentencepiece"), ("mistral", "unigram")],
)
def test_a_model_given_its_own_tokenizer_keeps_its_logits(tmp_path, family, kind):
    model = tiny.save_model(tmp_path / "model", family, kind, tied=False)
    transplant(model, model, tmp_path / "out")
    ids = torch.arange(Vocabulary.load(model).size)[None]
    before, after = (AutoModelForCausalLM.from_pretrained(f) for f in (model, tmp_path / "out"))
    assert torch.equal(before(ids).logits, after(ids).logits)


@pytest.mark.parametrize("byte_twins", ["mean", "copy"])
def test_the_row_of_a_byte_twin(base, polish, tmp_path, byte_twins):
    transplant(base, polish, tmp_path, byte_twins=byte_twins)
    source, target = Vocabulary.load(base), Vocabulary.load(polish)
    old, new = tensors(base)[HEAD], tensors(tmp_path)[HEAD]
    one = old[source.backend.token_to_id("1")]
    assert torch.equal(new[target.backend.token_to_id("1")], one)
    expected = one if byte_twins == "copy" else old[: source.size].mean(0)
    torch.testing.assert_close(new[target.backend.token_to_id("<0x31>")], expected)


def test_a_pad_token_does_not_share_the_probability_of_eos(base, tmp_path):
    tokenizer = tiny.tokenizer("sentencepiece")
    tokenizer.add_special_tokens(["<pad>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    transplant(base, tmp_path / "tokenizer.json", tmp_path / "out")
    pad = routes(tmp_path / "out")[-1]
    assert (pad["token"], pad["route"]) == ("<pad>", "mean")
    assert json.loads((tmp_path / "out" / "config.json").read_text())["pad_token_id"] == pad["id"]


def test_the_baselines_differ_from_fvt_only_on_new_tokens(base, polish, tmp_path):
    for method in ("fvt", "mean", "random"):
        transplant(base, polish, tmp_path / method, method=method)
    fvt, mean, random = (tensors(tmp_path / name)[HEAD] for name in ("fvt", "mean", "random"))
    new = torch.tensor([row["route"] == "pieces" for row in routes(tmp_path / "fvt")])
    old = tensors(base)[HEAD][: Vocabulary.load(base).size]
    assert torch.equal(fvt[~new], mean[~new])
    assert torch.equal(fvt[~new], random[~new])
    torch.testing.assert_close(mean[new], old.mean(0).expand(int(new.sum()), -1))
    assert float((random[new] - old.mean(0)).std()) == pytest.approx(float(old.std()), rel=0.1)


def test_the_output_depends_only_on_contents_and_seed(base, editable, polish, tmp_path):
    def written(model, name, seed):
        transplant(model, polish, tmp_path / name, method="random", seed=seed)
        return {file.name: file.read_bytes() for file in (tmp_path / name).iterdir()}

    first = written(base, "a", 1)
    assert first == written(editable, "b", 1)
    assert first["model.safetensors"] != written(base, "c", 2)["model.safetensors"]


def test_a_tied_table_that_is_stored_twice_stays_equal(editable, polish, tmp_path):
    edit_json(editable / "config.json", tie_word_embeddings=True)
    edit_tensors(editable, lambda weights: weights[HEAD].copy_(weights[EMBEDDING]))
    transplant(editable, polish, tmp_path / "out", method="random")
    after = tensors(tmp_path / "out")
    assert torch.equal(after[HEAD], after[EMBEDDING])


def with_specials(folder, *specials, **named):
    """A tokenizer that prepends nothing."""
    tokenizer = tiny.tokenizer("byte_level", tiny.POLISH)
    tokenizer.add_special_tokens(list(specials))
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(named))
    return folder


@pytest.mark.parametrize(
    ("specials", "named", "bos", "added"),
    [
        ((), {}, "<s>", 1),
        (("<bos>",), {}, "<bos>", 0),
        ((), {"bos_token": "<|endoftext|>"}, "<s>", 1),
        (("<s>",), {"pad_token": "<s>"}, "<bos>", 1),
    ],
)
def test_a_model_that_was_trained_with_bos_keeps_it(tmp_path, specials, named, bos, added):
    model = tiny.save_model(tmp_path / "model", "llama", "sentencepiece", tied=False)
    new = with_specials(tmp_path / "new", *specials, **named)
    summary = transplant(model, new, tmp_path / "swapped")
    given = Vocabulary.load(new)
    assert (summary["restored_bos"], summary["warnings"]) == (bos, [])
    assert summary["target_vocabulary"] == given.size + added
    recovery.export(tmp_path / "swapped", tmp_path / "out")
    theirs = AutoTokenizer.from_pretrained(tmp_path / "out")
    assert theirs.encode("Ile 12?") == [theirs.bos_token_id, *given.encode("Ile 12?")]
    for name in (EMBEDDING, HEAD):
        kept = tensors(tmp_path / "out")[name][[theirs.bos_token_id, theirs.eos_token_id]]
        assert torch.equal(kept, tensors(model)[name][[1, 2]])


def test_a_study_refuses_to_lose_bos_and_its_remedy_works(base, tmp_path):
    model = tiny.save_model(tmp_path / "model", "llama", "sentencepiece")
    with pytest.raises(InputError, match="trained with BOS"):
        check_for_study(Vocabulary.load(model), Vocabulary.load(base))
    transplant(model, base, first := tmp_path / "first")
    check_for_study(Vocabulary.load(model), Vocabulary.load(first))
    transplant(model, first, second := tmp_path / "second")
    for name in ("model.safetensors", "tokenizer.json"):
        assert (first / name).read_bytes() == (second / name).read_bytes()


def test_a_tokenizer_that_changes_arithmetic_is_refused_unless_the_models_own_did(
    base, editable, tmp_path
):
    new = shutil.copytree(base, tmp_path / "new")
    for folder in (new, editable):
        edit_json(folder / "tokenizer.json", normalizer={"type": "Lowercase"})
    with pytest.raises(InputError, match=r"turns 'Q: 10 .* into 'q: 10"):
        transplant(base, new, tmp_path / "refused")
    with pytest.raises(InputError, match="turns 'Q: 10"):
        check_for_study(Vocabulary.load(base), Vocabulary.load(new))
    (warning,) = transplant(editable, new, tmp_path / "out")["warnings"]
    assert transplant_warnings(tmp_path / "out") == [warning]
    refuse_faulty(tmp_path / "out")


@pytest.mark.parametrize(
    "warning",
    [
        "The model was trained with BOS before each text; the new tokenizer adds none.",
        "The new tokenizer turns 'A:\\n1' into 'A: 1'.",
    ],
)
def test_a_stored_transplant_with_a_fault_is_not_exported(editable, tmp_path, warning):
    (editable / "transplant.json").write_text(json.dumps({"warnings": [warning]}))
    assert transplant_warnings(editable) == [warning]
    with pytest.raises(InputError, match="Repeat `recovery transplant`"):
        recovery.export(editable, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def _cut_tables(*names):
    return lambda model: edit_tensors(model, lambda w: w.update({n: w[n][:100] for n in names}))


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda m: edit_json(m / "config.json", model_type="gemma3"), "beside its language"),
        (lambda m: edit_json(m / "config.json", quantization_config={"bits": 4}), "quantized"),
        (lambda m: edit_tensors(m, lambda w: w.update({HEAD: w[HEAD].char()})), "as I8"),
        (lambda m: edit_tensors(m, lambda w: w[HEAD][3].fill_(torch.nan)), "NaN"),
        (_cut_tables(HEAD), "must be equal"),
        (_cut_tables(HEAD, EMBEDDING), "100 embedding rows"),
    ],
)
def test_an_unfit_model_is_refused_and_nothing_is_left(editable, polish, tmp_path, spoil, reason):
    spoil(editable)
    with pytest.raises(InputError, match=reason):
        transplant(editable, polish, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [editable]


@pytest.mark.parametrize("exists", [False, True])
def test_a_full_disk_leaves_nothing(base, polish, tmp_path, monkeypatch, exists):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(swap, "_write_routes", fail)
    with pytest.raises(InputError, match="No space left"):
        transplant(base, polish, tmp_path if exists else tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_the_command(cli, base, polish, tmp_path):
    command = ("transplant", base, "--tokenizer", polish, "--out")
    shown = cli(*command, tmp_path / "[red]a")
    as_json = cli(*command, tmp_path / "b", "--json")
    summary = json.loads(as_json.out)
    assert summary == json.loads((tmp_path / "b" / "transplant.json").read_text())
    assert (shown.code, as_json.code) == (0, 0)
    assert "[red]a" in shown.out
    assert f"{summary['routes']['pieces']}  pieces" in shown.out

    for arguments, reason in [
        ([tmp_path / "b"], "already holds"),
        ([tmp_path / "b" / "config.json"], "is a file"),
        ([tmp_path / "b" / "config.json" / "c"], "is a file"),
        ([tmp_path / "c", "--method", "ftv"], "'focus', 'fvt', 'mean'"),
    ]:
        refused = cli(*command, *arguments)
        assert (refused.code, refused.out) == (2, "")
        assert reason in refused.err
    assert summary == json.loads((tmp_path / "b" / "transplant.json").read_text())


def test_real_qwen_with_real_apt4(real_data, tmp_path):
    model, out = tmp_path / "model", tmp_path / "out"
    tiny.model("qwen2", 151_936, width=4, layers=1).save_pretrained(model)
    for name in ("vocab.json", "merges.txt", "tokenizer_config.json"):
        shutil.copyfile(real_data / "tokenizers" / "qwen2.5" / name, model / name)
    summary = transplant(model, real_data / "tokenizers" / "apt4", out)
    assert (summary["source_vocabulary"], summary["source_rows"]) == (151_665, 151_936)
    assert (summary["routes"]["byte_twin"], summary["warnings"]) == (94, [])

    spelling = {i: token for token, i in json.loads((model / "vocab.json").read_bytes()).items()}
    source_ids = {row["token"]: row["source_ids"] for row in routes(out)}
    assert source_ids["<s>"] == source_ids["</s>"] == [151_643]
    # In Qwen's byte alphabet, `ł` and `ó` themselves stand for the bytes A0 and F3.
    expected = {"ł": "ÅĤ", "ó": "Ã³", "ą": "Äħ", "ę": "ÄĻ", "ć": "Äĩ", "▁the": "Ġthe", "▁": "Ġ"}
    expected |= {"5": "5", "<0x0A>": "Ċ", "<0xC5>": "Å"}
    for token, in_qwen in expected.items():
        assert [spelling[i] for i in source_ids[token]] == [in_qwen]
    assert "".join(spelling[i] for i in source_ids["▁które"]) == "ĠktÃ³re"
    assert "".join(spelling[i] for i in source_ids["▁odpowiedź"]) == "ĠodpowiedÅº"
