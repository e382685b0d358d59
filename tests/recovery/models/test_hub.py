import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

from data_gen.base import retries
from data_gen.base.errors import InputError, Unreachable
from data_gen.corpus.settings import Source
from data_gen.corpus.sources import resolve_revision
from data_gen.hub import repository, snapshots
from recovery.arms.transplant.swap import transplant
from recovery.models import contents, hub
from tests.recovery import tiny

pytestmark = pytest.mark.slow

COMMIT = "ab" * 20
TOKEN = "hf_notARealToken"


class LocalHub(BaseHTTPRequestHandler):
    """The hub's protocol for one repository, lab/tiny. Its errors echo the caller's token."""

    def do_GET(self):
        server, path = self.server, self.path.split("?")[0]
        is_look_up = "/revision/" in path or path.startswith("/api/datasets/")
        if is_look_up:
            server.look_ups += 1
        if is_look_up and server.look_ups <= server.failing_look_ups:
            self.refuse(503, "")
        elif server.down:
            self.close_connection = True
        elif "/lab/tiny" not in path:
            self.refuse(404, "RepoNotFound")
        elif "/revision/" in path and not path.endswith(("main", COMMIT)):
            self.refuse(404, "RevisionNotFound")
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": len(body), "oid": digest(body)}
                for name, body in server.files.items()
            ]
            self.reply(200, json.dumps(tree).encode())
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in server.files]
            self.reply(
                200, json.dumps({"id": "lab/tiny", "sha": COMMIT, "siblings": siblings}).encode()
            )
        elif server.gated:
            self.refuse(403, "GatedRepo")
        else:
            body = server.files[path.split(f"{COMMIT}/")[1]]
            self.reply(200, body, {"X-Repo-Commit": COMMIT, "ETag": f'"{digest(body)}"'})

    do_HEAD = do_GET

    def refuse(self, status, code):
        echo = str(self.headers.get("Authorization"))
        self.reply(status, b"", {"X-Error-Code": code, "X-Error-Message": echo})

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def digest(body):
    return hashlib.sha1(body).hexdigest()


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("model"), "llama", tied=False, shard_size="30KB")


@pytest.fixture
def model(sharded, tmp_path):
    return shutil.copytree(sharded, tmp_path / "model")


@pytest.fixture(autouse=True)
def server(sharded, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), LocalHub)
    server.down = server.gated = False
    server.look_ups, server.failing_look_ups, server.waits = 0, 0, []
    monkeypatch.setattr(retries, "time", SimpleNamespace(sleep=server.waits.append))
    monkeypatch.setattr(repository, "_outages_by_endpoint", {})
    server.files = {file.name: file.read_bytes() for file in sharded.iterdir()}
    unwanted = ("pytorch_model.bin", "modeling.py", "consolidated.safetensors", "onnx/config.json")
    server.files |= {name: name.encode() for name in unwanted}
    address = f"http://127.0.0.1:{server.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def names(paths):
    return {path.name for path in paths}


def test_only_the_needed_files_are_downloaded(sharded):
    small = {name for name in names(sharded.iterdir()) if "safetensors" not in name}
    assert names(hub.fetch("lab/tiny", weights=False).iterdir()) == small
    assert names(hub.fetch("lab/tiny", weights=True).iterdir()) == names(sharded.iterdir())


@pytest.mark.parametrize("offline", [False, True])
def test_the_cache_serves_without_the_hub(server, monkeypatch, offline):
    folder = hub.fetch("lab/tiny", weights=True, revision=hub.resolve_revision("lab/tiny"))
    server.down = True
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
    assert hub.resolve_revision("lab/tiny") == COMMIT
    assert hub.fetch("lab/tiny", weights=True) == folder
    assert hub.fetch("lab/tiny", weights=False, revision=COMMIT) == folder


def test_a_cached_tokenizer_is_not_a_cached_model(server):
    hub.fetch("lab/tiny", weights=False)
    server.down = True
    with pytest.raises(Unreachable):
        hub.fetch("lab/tiny", weights=True)


@pytest.mark.parametrize(
    ("name", "revision", "state", "reason"),
    [
        ("lab/tony", None, None, "neither a folder nor on the hub"),
        ("lab/tiny", "v9", None, "has no revision of that name"),
        ("lab/tiny", None, "gated", "is gated"),
        ("lab/tiny", None, "down", "Cannot reach the model"),
        ("./models/tiny", None, None, "Check the path"),
        ("lab/tokenizer.json", None, None, "Check the path"),
        ("", None, None, "Check the path"),
        (f"scheme://me:{TOKEN}@hub/lab/tiny", None, None, "not an address"),
    ],
)
def test_a_model_that_cannot_be_had_gets_one_message(server, name, revision, state, reason):
    if state:
        setattr(server, state, True)
    with pytest.raises(InputError, match=reason) as refusal:
        hub.fetch(name, weights=True, revision=revision)
    assert TOKEN not in str(refusal.value)
    assert refusal.value.__cause__ is None


def test_a_model_is_fetched_through_failures_that_pass(server, sharded, monkeypatch):
    download, breaks = snapshots.snapshot_download, [ConnectionResetError()] * 3

    def breaking_off(name, **options):
        if breaks and options["allow_patterns"][0].endswith(".safetensors"):
            raise breaks.pop()
        return download(name, **options)

    monkeypatch.setattr(snapshots, "snapshot_download", breaking_off)
    server.failing_look_ups = 1
    assert names(hub.fetch("lab/tiny", weights=True).iterdir()) == names(sharded.iterdir())
    assert server.waits == [1, 1, 2, 4]


def test_an_offline_machine_waits_once_for_all_models_and_data_sets(server):
    server.down = True
    for _ in range(3):
        with pytest.raises(Unreachable, match="the model lab/tiny"):
            hub.resolve_revision("lab/tiny")
        with pytest.raises(Unreachable, match="the data set org/web"):
            resolve_revision(Source(share=1, dataset="org/web"))
    assert (server.look_ups, server.waits) == (2, [1])


def test_the_hub_is_asked_again_after_an_outage(server, monkeypatch):
    monkeypatch.setattr(repository, "OUTAGE_SECONDS", 0)
    server.down = True
    with pytest.raises(Unreachable):
        hub.resolve_revision("lab/tiny")
    server.down = False
    assert hub.resolve_revision("lab/tiny") == COMMIT


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(InputError, match="Set HF_HOME"):
        hub.fetch("lab/tiny", weights=False)


def test_pickled_weights_are_not_downloaded(server, tmp_path):
    server.files = {name: body for name, body in server.files.items() if "safetensors" not in name}
    with pytest.raises(InputError, match="lab/tiny has no safetensors"):
        hub.fetch("lab/tiny", weights=True)
    assert not list((tmp_path / "cache").rglob("*.bin"))


def test_a_transplant_from_the_hub(server, model, tmp_path):
    summary = transplant("lab/tiny", "lab/tiny", tmp_path / "out")
    assert summary == transplant(model, model, tmp_path / "local")


def test_an_unfit_model_is_refused_before_its_weights_are_downloaded(server, model, tmp_path):
    server.files["config.json"] = b'{"model_type": "gemma3"}'
    with pytest.raises(InputError, match="beside its language model"):
        transplant("lab/tiny", model, tmp_path / "out")
    assert not list((tmp_path / "cache").rglob("*.safetensors"))


def test_local_paths_are_taken_as_they_are(model):
    assert hub.fetch(str(model), weights=True) == model
    assert hub.fetch(str(model / "tokenizer.json"), weights=False) == model / "tokenizer.json"
    with pytest.raises(InputError, match="is not a folder"):
        hub.fetch(str(model / "tokenizer.json"), weights=True)
    with pytest.raises(InputError, match=r"has no tokenizer\.json"):
        hub.fetch(str(model.parent), weights=False)


def test_a_fingerprint_covers_what_is_read_and_nothing_else(model):
    for name in ("README.md", "vocab.json", "merges.txt", "consolidated.safetensors"):
        (model / name).touch()
    small = {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"}
    assert names(contents.model_files(model, weights=False)) == small
    shards = names(model.glob("model-*.safetensors"))
    assert len(shards) > 1
    assert names(contents.model_files(model, weights=True)) == small | shards


def _config(**changes):
    def spoil(model):
        path = model / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return spoil


def _last_shard(model):
    return max(model.glob("model-*.safetensors"))


def _pickle_only(model):
    (model / "model.safetensors.index.json").rename(model / "pytorch_model.bin")


def _one_file_without(name):
    def spoil(model):
        weights = {n: t for f in model.glob("*.safetensors") for n, t in load_file(f).items()}
        del weights[name]
        save_file(weights, model / "model.safetensors")

    return spoil


def _index_outside(model):
    index = {"weight_map": {"lm_head.weight": "../other.safetensors"}}
    (model / "model.safetensors.index.json").write_text(json.dumps(index))


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda m: (m / "config.json").unlink(), "no config.json"),
        (lambda m: (m / "config.json").rename(m / "adapter_config.json"), "only an adapter"),
        (_config(architectures=["T5ForConditionalGeneration"]), "Give a causal language model"),
        (_config(model_type="novel"), "does not know"),
        (
            _config(architectures=["MyForCausalLM"], auto_map={"AutoModelForCausalLM": "my.My"}),
            "needs its own code",
        ),
        (lambda m: (m / "adapter_config.json").write_text("{}"), "adapter beside its weights"),
        (_config(transformers_weights="adapter_model.bin"), "names its own weights file"),
        (_pickle_only, "only pickled weights"),
        (lambda m: (m / "model.safetensors.index.json").unlink(), "has no weights"),
        (lambda m: _last_shard(m).unlink(), "missing or damaged"),
        (lambda m: _last_shard(m).write_bytes(_last_shard(m).read_bytes()[:-1]), "damaged"),
        (lambda m: save_file({}, _last_shard(m)), "lacks the tensor"),
        (_index_outside, "must lie beside it"),
        (_config(num_hidden_layers=3), "model.layers.2."),
        (_one_file_without("lm_head.weight"), "first lm_head.weight"),
        (_one_file_without("model.layers.1.mlp.up_proj.weight"), "layers.1.mlp.up_proj"),
    ],
)
def test_an_unfit_folder_is_refused(model, spoil, reason):
    spoil(model)
    with pytest.raises(InputError, match=reason):
        contents.check_model(model)
        contents.check_tensors(model)
