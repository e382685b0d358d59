"""An extension beside a full swap: tokens and bits per byte before any training, or its speed.

    python benchmarks/extension.py MODEL --text FILE --rival TOKENIZER --held-out LABEL=FILE...
    python benchmarks/extension.py MODEL --text FILE

Without --held-out, it times `extend` on a tenth of the text, on all of it, and on ten copies.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import recovery
from data_gen.corpus.text import text_documents
from recovery.inference.engines import load_language_model
from recovery.models import hub

PASSAGES, CHARACTERS = 24, 600


def compare(options: argparse.Namespace, scratch: Path) -> None:
    """Print how each tokenizer, transplanted and untrained, does on each held-out text."""
    held_out = {
        label: list(text_documents(path))
        for label, path in (one.split("=", 1) for one in options.held_out)
    }
    tokenizers = {"original": options.model, "rival": options.rival}
    for name, prune in (("extended", 0), ("pruned", options.tokens)):
        tokenizers[name] = scratch / f"{name}-tokenizer"
        recovery.extend(
            options.model, tokenizers[name], text=options.text, tokens=options.tokens, prune=prune
        )
    for name, tokenizer in tokenizers.items():
        recovery.transplant(options.model, tokenizer, scratch / name)
        model = load_language_model(scratch / name, "fp32", "transformers")
        cells = [f"{name:9} {model.vocabulary.size:7,}"]
        for label, documents in held_out.items():
            ids = model.vocabulary.encode_batch(documents)
            lost = sum(
                model.vocabulary.decode(one) not in (text, f" {text}")
                for one, text in zip(ids, documents, strict=True)
            )
            a_word = sum(map(len, ids)) / sum(len(text.split()) for text in documents)
            spread = documents[:: max(1, len(documents) // PASSAGES)][:PASSAGES]
            bits = model.bits_per_byte([text[:CHARACTERS] for text in spread], 1024)
            cells.append(f"{label}: {a_word:.3f} tokens a word, {bits:.3f} bits, {lost} changed")
        print(*cells, sep=" | ", flush=True)


def measure_speed(options: argparse.Namespace, scratch: Path) -> None:
    documents, model = list(text_documents(options.text)), hub.fetch(options.model, weights=False)
    for size, some in (("a tenth", documents[::10]), ("all", documents), ("ten", documents * 10)):
        lines = (json.dumps({"text": text}) + "\n" for text in some)
        (text := scratch / f"{size}.jsonl").write_text("".join(lines))
        start = time.perf_counter()
        found = recovery.extend(model, scratch / size, text=text, tokens=options.tokens)
        print(f"{found['words']:12,} words {time.perf_counter() - start:6.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a folder or a hub id")
    parser.add_argument("--text", required=True, help="the text that new tokens are learnt from")
    parser.add_argument("--tokens", default="16k", help="how many tokens are added")
    parser.add_argument("--rival", help="the tokenizer of the full swap")
    parser.add_argument("--held-out", action="append", metavar="LABEL=FILE", help="text to score")
    given = parser.parse_args()
    if given.held_out and not given.rival:
        parser.error("--held-out needs --rival")
    with tempfile.TemporaryDirectory() as folder:
        if given.held_out:
            compare(given, Path(folder))
        else:
            measure_speed(given, Path(folder))


if __name__ == "__main__":
    main()
