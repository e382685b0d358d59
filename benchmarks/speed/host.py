"""What would bind GRPO on a GPU, counted on a CPU: attention shapes, and decoding's host time.

    python -m benchmarks.speed.host TOKENIZER [--only shapes|decoding]

The models have random weights, and are too narrow for their arithmetic to count.
"""

import argparse
import random
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import transformers

from benchmarks.speed.measuring import spread
from recovery.cures.schedule import Meter, encode_examples, make_schedule
from recovery.cures.scheduling import ExampleSource
from recovery.models.known_shapes import QWEN_1_5B
from recovery.packing import attention, decoder, reader
from recovery.packing.tree import TokenTree
from recovery.recipe.loader import load_recipe
from recovery.steps.grpo.trainer import rollouts_a_pass
from recovery.tokens.vocabulary import Vocabulary

NARROW = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
GROUP_SIZE, PASSES, ROUNDS = 8, 16, 3
# A size is a number of prompts and their length. At the larger, a CPU mostly copies keys.
SIZES = (2, 8), (8, 128)


def narrow_model(**changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**QWEN_1_5B | NARROW | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@torch.no_grad()
def count_shapes(schedule, vocabulary, compute):
    """Count the distinct attention shapes of a whole run, in passes of a GPU's size."""
    model, found = narrow_model(num_hidden_layers=1, vocab_size=vocabulary.size), set()
    attention.allow_packing(model, compute.gpu_paths)
    size, cost = schedule.rollouts.group_size, schedule.cost(Meter(vocabulary))
    micro_batch = rollouts_a_pass(
        len(schedule.steps[0]) * size, cost, compute.micro_batch_tokens, shares_prompts=True
    )
    rng = random.Random(0)

    def noted(query, key, *_, **__):
        found.add((query.shape, key.shape))
        return query

    with (
        patch.object(attention, "scaled_dot_product_attention", noted),
        patch.object(decoder, "scaled_dot_product_attention", noted),
        patch.dict(reader._PASS_TOKENS, cpu=reader._PASS_TOKENS["cuda"]),
    ):
        for step in schedule.steps:
            rows = [row for row in encode_examples(step, vocabulary) for _ in range(size)]
            rollouts = roll_out(model, rows, cost, rng)
            # Only the mixed groups reach the update.
            mixed = [rng.random() < 0.5 for _ in step]
            rollouts = [ids for row, ids in enumerate(rollouts) if mixed[row // size]]
            for first in range(0, len(rollouts), micro_batch):
                tree = TokenTree()
                for ids in rollouts[first : first + micro_batch]:
                    tree.extend([], ids)
                model.base_model(**tree.take_all().inputs())
    return len(found)


def roll_out(model, rows, cost, rng):
    """Return each prompt's ids with those of a made-up rollout, which goes on to its limit."""
    tree = TokenTree()
    starts = [tree.extend([], prompt) for prompt, _ in rows]
    reading = reader.Reader(model, tree)

    def choose(paths):
        # Asking for no logits still makes the pass.
        list(reading.logits([]))
        # Most rollouts take the same token, so that they part little by little.
        return {row: rng.choice((0, 0, 0, 0, 1, 2)) for row in paths}

    limits = [cost.limit(len(answer)) for _, answer in rows]
    written = reading.write_on(starts, choose, lambda row, ids: len(ids) == limits[row])
    return [prompt + ids for (prompt, _), ids in zip(rows, written, strict=True)]


def shapes(tokenizer):
    recipe, vocabulary = load_recipe("h51"), Vocabulary.load(tokenizer)
    grpo = recipe.grpo
    schedule = make_schedule(
        ExampleSource(recipe.problems, recipe.posttraining.wordings, seed=0).stream(grpo),
        {"subject": Meter(vocabulary)},
        step_name="grpo",
        budget_tokens=recipe.posttraining.budget_tokens,
        problems_per_update=grpo.problems_per_step,
        rollouts=grpo.parts.rollout_size,
    )
    for paths in (("steady_shapes", "static_decoding"), ()):
        compute = recipe.compute.model_copy(update={"gpu_paths": paths})
        count = count_shapes(schedule, vocabulary, compute)
        print(f"{len(schedule.steps)} steps, gpu_paths={list(paths)}: {count:,} shapes", flush=True)


@torch.no_grad()
def pass_seconds(size, paths):
    """Time the mean pass of a GRPO step's rollouts, with the 28 layers of H51's model.

    The passes that load the kernels and capture the graph count, since every step has them anew.
    """
    model, tree, ends = narrow_model(vocab_size=16), TokenTree(), []
    attention.allow_packing(model, paths)
    prompts = np.random.default_rng(0).integers(16, size=size).tolist()
    starts = [tree.extend([], ids) for ids in prompts for _ in range(GROUP_SIZE)]
    reading = reader.Reader(model, tree)

    def choose(paths):
        list(reading.logits([path[-1] for path in paths.values()]))
        ends.append(time.perf_counter())
        return {row: row % GROUP_SIZE for row in paths}

    reading.write_on(starts, choose, lambda _, ids: len(ids) > PASSES)
    return np.diff(ends).mean()


def around_a_graph(size):
    """Time what the host still does when the GPU replays the pass."""
    with patch.object(decoder, "captured", lambda compute, _: compute().clone):
        return pass_seconds(size, ["static_decoding"])


def decoding(_):
    sides = {
        "packed": partial(pass_seconds, paths=[]),
        "on static buffers": partial(pass_seconds, paths=["static_decoding"]),
        "around a replayed graph": around_a_graph,
    }
    for size in SIZES:
        print(f"a pass of {size[0] * GROUP_SIZE} rollouts, after prompts of {size[1]} tokens")
        rounds = 1e3 * np.array([[side(size) for side in sides.values()] for _ in range(ROUNDS)])
        packed = rounds[:, 0]
        for name, times in zip(sides, rounds.T, strict=True):
            print(f"  {name}: {spread(times, '.2f')} ms, {spread(times / packed, '.0%')}")


def main():
    parts = {"shapes": shapes, "decoding": decoding}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tokenizer", type=Path, help="a folder with Qwen2.5's tokenizer")
    parser.add_argument("--only", action="append", choices=parts, help="run only this part")
    given = parser.parse_args()
    torch.set_num_threads(1)
    for name in given.only or parts:
        parts[name](given.tokenizer)


if __name__ == "__main__":
    main()
