"""The real `datasets` and hub clients, against local folders and a hub on the loopback address."""

import json
import random
import re
import socket
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

import datasets
import huggingface_hub
import pyarrow
import pyarrow.parquet
import pytest

from data_gen.base import retries
from data_gen.base.errors import InputError
from data_gen.corpus import documents, mixture
from data_gen.corpus.settings import Screen, Source
from data_gen.corpus.shards import read_held_out, read_steps
from data_gen.corpus.sources import check_source, resolve_revision, screen_texts, source_files
from tests.data_gen.corpus.kit import ENGLISH, build, contents, texts, write_rows

pytestmark = pytest.mark.slow

COMMIT = "c0ffee" + "0" * 34
CARD = """---
configs:
- {config_name: web, data_files: [{split: train, path: "data/*"}]}
dataset_info:
- config_name: web
  features:
  - {name: text, dtype: string}
  - {name: meta, struct: [{name: set, dtype: string}]}
  - {name: embedding, dtype: binary}
---
"""
FILTER = {"meta.set": ["code"]}


def write_dataset(folder, embedding_bytes=8):
    (folder / "data").mkdir(parents=True)
    (folder / "README.md").write_text(CARD)
    noise = random.Random(0)
    rows = [
        {
            "text": text,
            "meta": {"set": "web" if index % 4 else "code"},
            "embedding": noise.randbytes(embedding_bytes),
        }
        for index, text in enumerate(texts(ENGLISH, 60, longest=240))
    ]
    for shard in range(2):
        table = pyarrow.Table.from_pylist(rows[shard::2])
        pyarrow.parquet.write_table(table, folder / "data" / f"{shard}.parquet", row_group_size=15)
    return rows


class Hub(BaseHTTPRequestHandler):
    """Serves one folder as `org/web`. The server's `fault` may answer in its place."""

    def do_GET(self):
        path = unquote(urlparse(self.path).path)
        self.server.paths.append(path)
        folder = self.server.folder
        if fault := self.server.fault(path):
            return self.answer(*fault)
        if "/org/web" not in path:
            return self.answer(404, "RepoNotFound")
        match = re.search(r"/(revision|tree|resolve)/([^/]+)/?(.*)", path)
        kind, revision, name = match.groups() if match else ("revision", "main", "")
        if revision not in ("main", COMMIT):
            return self.answer(404, "RevisionNotFound")
        if kind == "revision":
            return self.answer(200, body=json.dumps({"id": "org/web", "sha": COMMIT}).encode())
        if not (folder / name).exists():
            return self.answer(404, "EntryNotFound")
        if kind == "tree":
            found = (folder / name).glob("**/*" if "recursive=true" in self.path.lower() else "*")
            return self.answer(200, body=json.dumps(list(map(self.entry, found))).encode())
        body = (folder / name).read_bytes()
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self.answer(206, body=body[int(span[1]) : int(span[2]) + 1])
        return self.answer(200, body=body)

    do_HEAD = do_GET

    def entry(self, path):
        return {
            "type": "directory" if path.is_dir() else "file",
            "path": str(path.relative_to(self.server.folder)),
            "size": path.stat().st_size,
            "oid": "0" * 40,
        }

    def answer(self, status, error_code=None, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{zlib.crc32(body)}"')
        if error_code:
            self.send_header("X-Error-Code", error_code)
        self.end_headers()
        if self.command != "HEAD":
            self.server.sent_bytes += len(body)
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def nothing_leaves_this_machine(tmp_path, monkeypatch):
    look_up = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"tried to reach {host}")
        return look_up(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets-cache")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(retries.time, "sleep", lambda seconds: None)
    monkeypatch.setattr("data_gen.hub.repository._outages_by_endpoint", {})


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder, server.paths, server.sent_bytes = tmp_path / "web", [], 0
    server.fault = lambda path: None
    address = f"http://127.0.0.1:{server.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(datasets.config, "HF_ENDPOINT", address)
    for module in huggingface_hub.constants, datasets.config:
        monkeypatch.setattr(module, "HF_HUB_OFFLINE", False)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
    huggingface_hub.HfFileSystem.clear_instance_cache()


def web(**settings):
    return Source(**{"share": 1, "dataset": "org/web", "config": "web"} | settings)


def text_of(folder):
    return list(read_steps(folder)), read_held_out(folder)


def test_the_hub_a_data_set_folder_and_its_files_give_one_corpus(hub, tmp_path):
    write_dataset(hub.folder)
    summary = build({"web": web(exclude=FILTER)}, tmp_path / "hub")
    build({"web": web(exclude=FILTER, dataset=str(hub.folder))}, tmp_path / "folder")
    build({"web": web(exclude=FILTER, path=str(hub.folder))}, tmp_path / "files")
    assert text_of(tmp_path / "hub") == text_of(tmp_path / "folder") == text_of(tmp_path / "files")
    assert summary["sources"]["web"]["revision"] == COMMIT == resolve_revision(web())
    assert summary["sources"]["web"]["filtered"] > 5
    assert all(COMMIT in path for path in hub.paths if "/resolve/" in path)
    assert len(source_files(web(dataset=str(hub.folder)))) == 3


def test_other_columns_are_not_downloaded(hub, tmp_path):
    write_dataset(hub.folder, embedding_bytes=200_000)
    build({"web": web()}, tmp_path / "out", held_out_bytes=0)
    assert hub.sent_bytes < 0.1 * sum(path.stat().st_size for path in hub.folder.glob("data/*"))


def test_json_shards_and_both_splits_of_a_screen_are_read(tmp_path):
    for split in "train", "test":
        rows = [{"question": f"{split}?", "answer": f"{split}!", "id": 1}]
        write_rows(tmp_path / "gsm" / f"{split}.jsonl", rows)
    screen = Screen(dataset=str(tmp_path / "gsm"), config=None)
    assert list(screen_texts(screen)) == ["train?", "train!", "test?", "test!"]


def test_an_outage_stops_the_stage_and_the_next_run_ends_the_same(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "BLOCK_DOCUMENTS", 7)
    monkeypatch.setattr(mixture, "SHARD_BYTES", 2000)
    monkeypatch.setattr(retries, "WAITS_SECONDS", (0,))
    monkeypatch.setattr(datasets.config, "STREAMING_READ_MAX_RETRIES", 1)
    monkeypatch.setattr(datasets.config, "STREAMING_OPEN_MAX_RETRIES", 1)
    monkeypatch.setattr("data_gen.corpus.steps._BATCH_CHARACTERS", 1)
    monkeypatch.setattr("data_gen.corpus.steps._FIRST_BATCH_CHARACTERS", 1)
    write_dataset(hub.folder)
    sources = {"web": web()}
    build(sources, tmp_path / "unbroken")

    def go_down(tokens):
        if (tmp_path / "out" / "cursor.json").exists():
            hub.fault = lambda path: (503,)

    with pytest.raises(InputError, match=r"`web`: Cannot reach org/web, .*HTTP 503"):
        build(sources, tmp_path / "out", progress=go_down)
    failures = iter([(503,)])
    hub.fault = lambda path: next(failures, None)
    added = []
    build(sources, tmp_path / "out", progress=added.append)
    assert added[0] > 400
    assert contents(tmp_path / "out") == contents(tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"dataset": "org/typo"}, "neither a folder nor on the hub"),
        ({"dataset": "org/typo", "revision": COMMIT}, "neither a folder nor on the hub"),
        ({"dataset": "no/such/folder"}, "neither a folder nor on the hub"),
        ({"revision": "v9"}, "has no revision"),
        ({"config": "wob"}, "'wob' not found"),
        ({"split": "dev"}, "dev.*train"),
        ({"text_field": "body"}, r"no field `body` \(found: text, meta, embedding\)"),
        ({"exclude": {"meta.name": ["code"]}}, r"no field `meta.name` \(found: set\)"),
    ],
)
def test_a_wrong_setting_is_named(hub, settings, fault):
    write_dataset(hub.folder)
    with pytest.raises(InputError, match=f"^Corpus source `web`: .*{fault}"):
        check_source("web", web(**settings))


def test_a_gated_data_set_says_how_to_log_in(hub):
    write_dataset(hub.folder)
    hub.fault = lambda path: (401, "GatedRepo") if "/resolve/" in path else None
    with pytest.raises(InputError, match=r"is gated.*hf auth login"):
        check_source("web", web())


@pytest.mark.parametrize("revision", [None, COMMIT])
def test_offline_mode_is_named_and_asks_nothing(hub, monkeypatch, revision):
    for module in huggingface_hub.constants, datasets.config:
        monkeypatch.setattr(module, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="offline mode is on"):
        check_source("web", web(revision=revision))
    assert resolve_revision(web(revision=COMMIT)) == COMMIT
    assert hub.paths == []


def test_an_old_download_never_stands_in_for_the_pinned_commit(hub):
    write_dataset(hub.folder)
    datasets.load_dataset("org/web", "web", revision=COMMIT)
    huggingface_hub.HfFileSystem.clear_instance_cache()
    hub.fault = lambda path: (500,)
    with pytest.raises(InputError, match="a cached copy may be another commit"):
        check_source("web", web(revision="1" * 40))
