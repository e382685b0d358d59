"""The probe's requests, answered by llama.cpp's server with its prompt cache.

The server cannot score given text. So a grammar makes it write each candidate's tokens, and it
reports the probabilities that they had without the grammar.
"""

import json
import re
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from queue import SimpleQueue
from urllib import request as web

import torch

import recovery
from benchmarks.speed.measuring import timed
from benchmarks.speed.probing import Answers
from evals.language_model import Request
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.models import DTYPES, load_model

_INSTALLED = Path(__file__).parents[2] / ".venv/llama.cpp/bin/llama-server"
SERVER = shutil.which("llama-server") or _INSTALLED
# The server decodes so many requests in one batch, and keeps a prompt for each. With 1 it took a
# quarter longer, and with 4 as long.
SLOTS = 12
_SLOT_TOKENS = 512


def write_gguf(case, scratch):
    """Return a GGUF file whose weights are in the case's precision."""
    folder, out = scratch / "for-gguf", scratch / "gguf"
    if not out.exists():
        shutil.copytree(case.model, folder, ignore=shutil.ignore_patterns("*.safetensors*"))
        load_model(case.model, DTYPES[case.precision], packs=False).save_pretrained(folder)
        recovery.export(folder, out, gguf=True)
    return out / "model.gguf"


def _post(port, path, body=None):
    data = body and json.dumps(body).encode()
    address, headers = f"http://127.0.0.1:{port}/{path}", {"Content-Type": "application/json"}
    opener = web.build_opener(web.ProxyHandler({}))
    with opener.open(web.Request(address, data, headers)) as response:
        return json.load(response)


@contextmanager
def _serving(gguf):
    """Yield the server's process, and a function that posts to it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = (
        f"--host 127.0.0.1 --port {port} --offline --log-disable --cache-ram 0 --parallel {SLOTS} "
        f"--ctx-size {SLOTS * _SLOT_TOKENS} --threads {torch.get_num_threads()} --kv-unified"
    )
    with subprocess.Popen([SERVER, "--model", gguf, *options.split()]) as server:
        try:
            while not _is_ready(server, port):
                time.sleep(0.1)
            yield server, partial(_post, port, "completion")
        finally:
            server.kill()


def _is_ready(server, port):
    if server.poll() is not None:
        raise RuntimeError(f"llama-server ended with status {server.returncode}")
    with suppress(OSError):
        return bool(_post(port, "health"))
    return False


def _answer(complete, vocabulary, most_tokens, request):
    """Return the greedy completion and the candidates' log-probabilities."""
    prompt = vocabulary.encode(request.prompt)
    asked = {"prompt": prompt, "cache_prompt": True, "temperature": 0}
    completion = complete(asked | {"n_predict": most_tokens, "stop": ["\n"]})["content"]
    logprobs = []
    for candidate in request.candidates:
        ids = vocabulary.encode(f"{request.prompt}{candidate}\n")[len(prompt) :]
        grammar = "root ::= " + " ".join(f"<[{one}]>" for one in ids)
        found = complete(asked | {"n_predict": len(ids), "grammar": grammar, "n_probs": 1})
        assert [one["id"] for one in found["completion_probabilities"]] == ids
        logprobs.append(sum(one["logprob"] for one in found["completion_probabilities"]))
    return completion, logprobs


def probe(case, gguf, *, scores=True):
    """Ask all of a prompt's requests in one slot, so that its cache serves them.

    Without `scores` it only writes the completions, which shows what the scoring costs it.
    """
    vocabulary, measured, free = Vocabulary.load(case.model), case.measured(), SimpleQueue()
    for slot in range(SLOTS):
        free.put(slot)
    with _serving(gguf) as (server, complete):

        def answer(request):
            slot = free.get()
            try:
                return _answer(
                    lambda body: complete(body | {"id_slot": slot}),
                    vocabulary,
                    case.settings.completion_bytes,
                    request,
                )
            finally:
                free.put(slot)

        complete({"prompt": "1 + 1 =", "n_predict": 2})
        requests = [one if scores else Request(one.prompt, []) for one in case.requests()]
        with timed(measured), ThreadPoolExecutor(SLOTS) as pool:
            completions, logprobs = zip(*pool.map(answer, requests), strict=True)
        status = Path(f"/proc/{server.pid}/status").read_text()
        measured.peak_bytes = 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
    measured.output = Answers(list(completions), list(chain(*logprobs)))
    return measured
