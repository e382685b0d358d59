"""The slips of a first day. Each gives the right result, or a message that names its cause."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import recovery
from data_gen.base.credentials import redacted
from data_gen.base.tables import TableFile, files
from data_gen.corpus.files import find_files
from data_gen.languages import load_pack
from recovery import InputError
from recovery.machine.hardware import accelerate_config
from recovery.recipe.loader import load_recipe
from recovery.recipe.shipped import shipped_files
from recovery.training.settings import Compute
from tests.recovery import tiny
from tests.recovery.conftest import SMALL

pytestmark = pytest.mark.slow

TOKEN = "hf_" + "Qz7" * 12


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments, **environment):
    return subprocess.run(
        [sys.executable, "-m", "recovery", *map(str, arguments)],
        capture_output=True,
        env=os.environ | environment,
    )


def test_every_shipped_file_can_be_copied_out_and_overwrites_nothing(cli):
    for name, shipped in shipped_files().items():
        out = Path("moje żółte") / f"{name}.txt"
        assert cli("copy", name, "--out", out).code == 0
        assert out.read_bytes() == shipped.read_bytes()
    assert "already holds" in cli("copy", "demo", "--out", out).err
    assert out.read_bytes() == shipped.read_bytes()
    assert "packs/polish" in cli("copy", "polish", "--out", "new.yaml").err


def test_an_edited_copy_is_never_passed_over_for_the_shipped_file():
    for name, load in (("h51", load_recipe), ("packs/polish", load_pack)):
        bare = name.rpartition("/")[2]
        path = Path(recovery.copy(name, f"{bare}.yaml")["path"])
        assert load(bare) == load(str(path))
        path.write_bytes(path.read_bytes() + b"# edited\n")
        with pytest.raises(InputError, match=f"there is also {path}"):
            load(bare)
    Path("mine.yaml").write_text("extends: h51")
    with pytest.raises(InputError, match=r"there is also h51\.yaml"):
        load_recipe("mine.yaml")


def test_an_edited_launch_file_or_a_pack_in_utf_16_is_not_passed_over_either():
    for name in ("accelerate/zero2", "packs/polish"):
        path = Path(recovery.copy(name, f"{name.partition('/')[2]}.yaml")["path"])
        path.write_text(path.read_text(encoding="utf-8"), encoding="utf-16")
    with pytest.raises(InputError, match=r"there is also zero2\.yaml"):
        accelerate_config(Compute())
    with pytest.raises(InputError, match=r"there is also polish\.yaml"):
        load_pack("polish")


@pytest.mark.parametrize("out", [("--out", ""), ("--out=",)])
def test_an_unset_variable_is_not_the_working_folder(cli, out):
    assert "an argument is empty" in cli("run", SMALL, *out).err
    assert not list(Path().iterdir())


def test_a_number_experiment_never_replaces_the_users_recipe():
    Path("numbers.yaml").write_text("encodings: [digits]")
    with pytest.raises(InputError, match="holds other files"):
        recovery.numbers.train("numbers.yaml", out=".")


def test_a_recipe_may_have_the_name_of_its_parent_or_of_a_pack():
    Path("demo.yaml").write_text("extends: demo\nseed: 7")
    Path("polish.yaml").write_text("extends: demo.yaml")
    assert load_recipe("polish.yaml").seed == 7
    assert load_pack("polish").decimal_mark == ","


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("extend: h51", "Did you mean extends?"),
        ("seeds: 3", "Did you mean posttraining.seeds"),
        ("sft: {budget_tokens: 5M}", "Did you mean posttraining.budget_tokens"),
        ("pretraining: {step_tokens: 250.000}", "'250.000': write a whole number"),
        (
            "sft: {learning_rates: [2,5e-5]}",
            "sft.learning_rates.0 is 2: input should be less than 1",
        ),
        ("pretraining: {learning_rate: 1e5}", "less than 1"),
        ("grpo: {temperature: 1:30.5}", "grpo.temperature is '1:30.5'"),
        ("seed: !!bool x", "not valid YAML"),
        (f"seed: {'9' * 31}", "more than 30 digits"),
        (f"sft: {{learning_rates: [1e-5, 0.{'1' * 30}]}}", "more than 30 digits"),
        ("pretraining: {steps: +250.000}", "write a whole number"),
        ("note:", "note is empty"),
        ("name: 2024", "put quotes around it"),
        ("compute: {trackers: none}", "[] for none"),
        ("probe:\n  items:3", "a space after the colon"),
        (r'problems: {file: "C:\Users\a.csv"}', "a backslash is an escape"),
        (r'problems: {file: "data\new\train.csv"}', "a backslash is an escape"),
        ("problems: {file: ~nobody-here/a.csv}", "is not a readable file"),
        (f"problems: {{file: {'a' * 300}}}", "over 255 bytes"),
    ],
    ids=lambda text: text[:30],
)
def test_a_slip_in_a_recipe_is_named(cli, line, message):
    Path("my.yaml").write_text(f"extends: {json.dumps(str(SMALL))}\n{line}\n")
    outcome = cli("run", "my.yaml")
    assert (outcome.code, message in outcome.err) == (2, True), outcome.err
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("text", "value"), [("1.000", 1), ("0.125", 0.125), ("1.5", 1.5), (".5", 0.5)]
)
def test_a_fraction_is_read_as_one_where_a_count_is_not_meant(text, value):
    Path("my.yaml").write_text(f"extends: demo\ngrpo:\n  temperature: {text}")
    assert load_recipe("my.yaml").grpo.temperature == value


def test_a_long_chain_of_parents_is_refused():
    for number in range(40):
        Path(f"{number}.yaml").write_text(f"extends: {number + 1}.yaml")
    with pytest.raises(InputError, match="more than 30 files"):
        load_recipe("0.yaml")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_table_has_a_longest_line(monkeypatch, end):
    monkeypatch.setattr(files, "MAX_LINE_BYTES", 10)
    Path("a.csv").write_bytes(end.join(["a,b", *["1234,67890"] * 9]).encode())
    assert len(TableFile("a.csv").read(["a"])) == 9
    Path("a.csv").write_bytes(end.join(["a,b", "1,2", "1234,678901", "1,2"]).encode())
    with pytest.raises(InputError, match="longer than 10 bytes"):
        TableFile("a.csv")


def test_a_flag_takes_a_count_as_a_recipe_does(cli):
    assert json.loads(cli("power", "--items", "3k", "--json").out)["assumptions"]["items"] == 3000
    assert cli("power", "--items", "3.000").code == 2


def test_a_glob_may_lie_in_a_folder_with_brackets():
    path = Path("dane [2026]", "część", "a.jsonl")
    path.parent.mkdir(parents=True)
    path.touch()
    assert find_files("dane [2026]/*/*.jsonl") == [path]


def test_output_in_a_windows_code_page_keeps_its_minus_signs():
    ran = command("plan", "--help", PYTHONIOENCODING="cp1252")
    assert ran.returncode == 0, ran.stderr
    code = "from recovery.cli.output import *; write_utf_8()"
    code += "; console().print('\\u22124.1 \\u0142')"
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment)
    assert printed.decode().strip() == "−4.1 ł"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere paths do not follow the locale")
def test_a_path_that_the_locale_cannot_hold_is_refused_at_once():
    ran = command(
        "run", SMALL, "--out", "żółć", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0"
    )
    assert (ran.returncode, b"PYTHONUTF8=1" in ran.stderr) == (2, True), ran.stderr


@pytest.mark.parametrize(
    "override",
    [
        "compute.vllm_servers=['http://127.0.0.1:1/?token=sesame']",
        "compute.vllm_servers=['http://me:sesame@127.0.0.1:1']",
        "corpus.sources.polish.dataset=http://me:sesame@127.0.0.1:1/data",
        "base=me/model?token=sesame",
        f"note=made with {TOKEN}",
        f"token={TOKEN}",
    ],
)
def test_a_recipe_with_a_credential_is_refused_without_repeating_it(cli, override):
    outcome = cli("run", SMALL, "--set", override)
    assert outcome.code == 2
    assert override.partition("=")[0] in outcome.err
    assert "sesame" not in outcome.err and TOKEN[:12] not in outcome.err


def test_ordinary_addresses_and_names_are_left_alone():
    text = "https://example.org/a@b?page=2&monkey=3&sort_key=a, ssh://git@example.org/a"
    text += ", hf_transfer and owner/name@main"
    assert redacted(text) == text


@pytest.mark.parametrize("status", [403, 503])
def test_the_hubs_password_is_in_no_message(status):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        source = "corpus.sources.polish={dataset: me/data, share: 1}"
        endpoint = f"http://me:sesame@127.0.0.1:{server.server_port}"
        ran = command("run", SMALL, "--set", source, HF_ENDPOINT=endpoint, HF_HUB_OFFLINE="0")
        server.shutdown()
    assert ran.returncode == 2, ran.stderr
    assert (b"HTTP 503" if status == 503 else b"nor on the hub") in ran.stderr
    assert b"sesame" not in ran.stderr


def test_no_token_of_the_environment_reaches_a_file(monkeypatch, tmp_path):
    for name in ("HF_TOKEN", "WANDB_API_KEY"):
        monkeypatch.setenv(name, TOKEN)
    cheap = ["miniature.steps=2", "sft.learning_rates=1e-3", "posttraining.budget_tokens=2k"]
    recovery.run(SMALL, out="run", overrides=[*cheap, "posttraining.checkpoints=0"])
    recovery.report("run", bundle="bundle")
    recovery.export("run", "model")
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(written) > 100
    assert not [path for path in written if TOKEN.encode() in path.read_bytes()]


def test_a_models_own_code_is_neither_run_nor_named_in_its_transplant(tmp_path):
    model = tiny.save_model(tmp_path / "model", "llama")
    (model / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((model / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (model / "config.json").write_text(json.dumps(config))
    tokenizer = tiny.save_tokenizer(tmp_path / "new", "sentencepiece")
    Path("my.yaml").write_text("base: model\ntokenizer: new\nprobe: {items: 4, shots: 0}")
    assert recovery.plan("my.yaml")["parameters"]
    recovery.probe(model, "a.jsonl", recipe="my.yaml")
    recovery.transplant(model, tokenizer, "swapped")
    assert "auto_map" not in Path("swapped/config.json").read_text()
    assert not (tmp_path / "ran").exists()
