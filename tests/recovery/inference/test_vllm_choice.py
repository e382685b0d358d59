"""Choosing and checking the engine, which needs no vLLM."""

import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib.util import find_spec

import pytest
from pydantic import ValidationError

from data_gen.base.errors import InputError
from data_gen.base.leases import Leases
from recovery.inference import vllm_server
from recovery.inference.engines import check_engine, load_language_model
from recovery.inference.vllm_server import check_server
from recovery.training.settings import Compute

without_vllm = pytest.mark.skipif(bool(find_spec("vllm")), reason="vLLM is installed")


@pytest.mark.slow
def test_choosing_an_engine_imports_no_vllm_and_without_it_no_torch():
    code = (
        "import sys; from recovery.inference.engines import available_engine; "
        "print(available_engine(), 'vllm' in sys.modules, 'torch' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    engine, has_vllm, has_torch = output.split()
    assert has_vllm == "False"
    assert find_spec("vllm") or (engine, has_torch) == ("transformers", "False")


@without_vllm
def test_a_missing_extra_is_named_with_its_install_command(tmp_path):
    check_engine("transformers", Compute())
    with pytest.raises(InputError, match=r"tokenizer-recovery\[vllm\]"):
        check_engine("vllm", Compute())
    with pytest.raises(InputError, match=r"tokenizer-recovery\[vllm\]"):
        load_language_model(tmp_path, "fp32", "vllm")


def test_servers_are_not_silently_left_unused():
    with pytest.raises(InputError, match=r"compute\.vllm_servers is set"):
        check_engine("transformers", Compute(vllm_servers=["http://127.0.0.1:8000"]))


@pytest.mark.parametrize("url", ["localhost:8000", "http://", "http://a b", "http://a:port"])
def test_a_server_is_an_http_address(url):
    with pytest.raises(ValidationError):
        Compute(vllm_servers=[url])


@pytest.mark.parametrize("listens", [False, True], ids=["refusing", "silent"])
def test_an_unreachable_server_is_refused(listens, monkeypatch):
    monkeypatch.setattr(vllm_server, "_GREETING_SECONDS", 0.1)
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        if listens:
            own.listen()
        url = f"http://127.0.0.1:{own.getsockname()[1]}"
        with pytest.raises(InputError, match=f"{url} cannot be reached"):
            check_server(url, "fp32")


def test_a_healthy_server_that_takes_no_weights_is_refused(tmp_path):
    (tmp_path / "health").touch()
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(InputError, match="VLLM_SERVER_DEV_MODE=1"):
            check_server(f"http://127.0.0.1:{server.server_port}", "fp32")
        server.shutdown()


@pytest.mark.parametrize(("host", "is_shared"), [("gpu7", True), ("127.0.0.1", False)])
def test_two_nodes_with_one_run_folder_never_share_a_server(tmp_path, monkeypatch, host, is_shared):
    # No server is asked: only the locks are under test.
    monkeypatch.setattr(vllm_server, "check_server", lambda *_: vllm_server._shape(tmp_path))
    with ExitStack() as stack:
        claims = []
        for node in ("one", "two"):
            (tmp_path / node).mkdir()
            monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / node))
            monkeypatch.setattr(vllm_server, "_LEASES", Leases())
            claim = vllm_server.claimed_server([f"http://{host}:1"], tmp_path, "fp32", tmp_path)
            claims.append(stack.enter_context(claim))
    assert [claim is not None for claim in claims] == [True, not is_shared]
