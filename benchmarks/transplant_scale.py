"""Time and peak memory of FVT onto 32,000 tokens, on a generated checkpoint of several GB.

    python benchmarks/transplant_scale.py [--source TOKENIZER --target TOKENIZER] [--layers 28]

The checkpoint has Qwen2.5-1.5B's shapes, an untied head and random weights. Without --source and
--target, tokenizers of Qwen2.5's and APT4's sizes and kinds are generated. The targets are 10 s
after imports, and the embedding tables plus one shard plus 1 GB. A miss exits with 1.
"""

import argparse
import json
import multiprocessing
import random
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

SOURCE_TOKENS, SOURCE_ROWS, TARGET_TOKENS = 151_643, 151_936, 32_000
WIDTH = 1536
LAYERS_PER_SHARD = 7
GB = 10**9


def grow(tokens: list[str], space: str, size: int, seed: int) -> tuple[dict[str, int], list]:
    """Return a BPE vocabulary and its merges. Each new token is an earlier one and a letter."""
    letters = "abcdefghijklmnopqrstuvwxyz"
    vocab = {token: i for i, token in enumerate(tokens)}
    stems, merges, draw = [space, *letters], [], random.Random(seed)
    while len(vocab) < size:
        stem, letter = draw.choice(stems), draw.choice(letters)
        if stem + letter not in vocab:
            vocab[stem + letter] = len(vocab)
            stems.append(stem + letter)
            merges.append((stem, letter))
    return vocab, merges


def write_tokenizers(folder: Path) -> tuple[str, str]:
    from tokenizers import Tokenizer, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    source = Tokenizer(models.BPE(*grow(alphabet, "Ġ", SOURCE_TOKENS, seed=0)))
    source.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    source.add_special_tokens(["<|endoftext|>"])
    source.save(str(folder / "source.json"))

    singles = ["</s>", *(f"<0x{b:02X}>" for b in range(256)), "▁", *map(chr, range(0x21, 0x7F))]
    target = Tokenizer(models.BPE(*grow(singles, "▁", TARGET_TOKENS, seed=1), byte_fallback=True))
    target.pre_tokenizer = pre_tokenizers.Metaspace()
    target.add_special_tokens(["</s>"])
    target.save(str(folder / "target.json"))
    return str(folder / "source.json"), str(folder / "target.json")


def write_model(folder: Path, tokenizer: str, layers: int) -> int:
    """Write the checkpoint, and return the bytes of its two embedding tables."""
    import torch
    from safetensors.torch import save_file

    from recovery.models import hub
    from recovery.models.known_shapes import QWEN_1_5B
    from recovery.models.skeleton import Skeleton
    from recovery.tokens.vocabulary import Vocabulary

    vocabulary = Vocabulary.load(hub.fetch(tokenizer, weights=False))
    rows = max(SOURCE_ROWS, vocabulary.size)
    config = QWEN_1_5B | {"vocab_size": rows, "num_hidden_layers": layers}
    config["tie_word_embeddings"] = False
    parts: dict[object, dict] = {}
    for name, weight in Skeleton(config).model.named_parameters():
        is_layer = name.startswith("model.layers.")
        layer = int(name.split(".")[2]) if is_layer else 0
        # Each table is a shard of its own.
        place = name if weight.shape[0] == rows else layer // LAYERS_PER_SHARD
        parts.setdefault(place, {})[name] = weight.shape
    shards = list(parts.values())
    folder.mkdir()
    weight_map = {}
    for number, shapes in enumerate(shards, 1):
        shard = f"model-{number:05}-of-{len(shards):05}.safetensors"
        tensors = {name: torch.rand(shape, dtype=torch.bfloat16) for name, shape in shapes.items()}
        save_file(tensors, folder / shard, {"format": "pt"})
        weight_map |= dict.fromkeys(shapes, shard)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    vocabulary.save(folder)
    return 2 * rows * WIDTH * torch.bfloat16.itemsize


def measure(model: Path, tokenizer: str, out: Path) -> tuple[float, float, int]:
    """Return the seconds on the clock and on the CPU, and the peak resident bytes with imports."""
    from transformers import AutoTokenizer  # noqa: F401  The transplant imports it late.

    from recovery.arms.transplant.swap import transplant

    clock, cpu = time.perf_counter(), time.process_time()
    transplant(model, tokenizer, out)
    seconds = time.perf_counter() - clock, time.process_time() - cpu
    unit = 1 if sys.platform == "darwin" else 1024
    return *seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def in_new_process(function, *arguments):
    """Call the function elsewhere, so that its peak memory does not count against the next one."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--source", help="the model's tokenizer: a folder or a hub id")
    parser.add_argument("--target", help="the new tokenizer")
    parser.add_argument("--layers", type=int, default=28, help="83 MB each")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        model, out = Path(scratch, "model"), Path(scratch, "out")
        source, target = in_new_process(write_tokenizers, Path(scratch))
        tables = in_new_process(write_model, model, options.source or source, options.layers)
        shards = [shard.stat().st_size for shard in model.glob("*.safetensors")]
        seconds, cpu_seconds, peak = in_new_process(measure, model, options.target or target, out)
        shutil.rmtree(out)
        start = time.perf_counter()
        shutil.copytree(model, out)
        copy_seconds = time.perf_counter() - start
    limit = tables + max(shards) + GB
    print(f"checkpoint   {sum(shards) / GB:.2f} GB in {len(shards)} shards")
    print(f"transplant   {seconds:.1f} s, {cpu_seconds:.1f} s on the CPU (target: under 10 s)")
    print(f"plain copy   {copy_seconds:.1f} s (ratio {seconds / copy_seconds:.1f})")
    print(f"peak memory  {peak / GB:.2f} GB (target: under {limit / GB:.2f} GB)")
    return int(seconds >= 10 or peak >= limit)


if __name__ == "__main__":
    sys.exit(main())
