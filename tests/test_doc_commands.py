"""The commands in the docs, run on stand-ins. Those that need hours or the hub are only parsed."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main

import recovery
from recovery.cli import app
from recovery.recipe.loader import load_recipe
from tests.evals.outcomes import noisy_pair, save, save_pair
from tests.recovery import tiny
from tests.recovery.repair_kit import write_texts
from tests.recovery.script_kit import prose, write_documents

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"

ONLY_PARSED = re.compile(r"(run|plan|doctor) (demo|h51|smollm2|RECIPE)|compare .*samples_gsm8k")
_PROBE = ["probe.shots=0", "probe.completion_bytes=36"]
_STUDY = [
    *_PROBE,
    *("probe.items=8", "corpus.screen=null", "corpus.held_out_bytes=200", "compute.processes=1"),
    "pretraining={steps: 2, step_tokens: 200, sequence_length: 32}",
    "posttraining={budget_tokens: 600, seeds: 1}",
    "sft={problems_per_step: 4, shots: 0}",
    "grpo={problems_per_step: 2, group_size: 2, shots: 0, signal_groups: 0, learning_rates: 1e-5}",
    "compute.precision=fp32",
]
# The tutorial and the Python example run the demo itself, at this size.
SMALL_DEMO = {
    "miniature": {"steps": 2, "step_tokens": 256, "layers": 1, "width": 16, "heads": 2},
    "corpus.held_out_bytes": 200,
    "pretraining": {"steps": 1, "step_tokens": 200, "sequence_length": 32},
    "rescue": None,
    "probe": {"items": 4, "shots": 0, "completion_bytes": 16},
    "posttraining.budget_tokens": 600,
    "posttraining.seeds": 1,
    "posttraining.checkpoints": 0,
    "sft.problems_per_step": 2,
    "sft.shots": 0,
    "grpo": {
        "problems_per_step": 2,
        "group_size": 2,
        "shots": 0,
        "signal_groups": 0,
        "learning_rates": 1e-3,
    },
}
_NUMBERS = [
    "backbone={width: 16, layers: 1, heads: 2}",
    "training={steps: 1, problems_per_step: 2}",
    "evaluation={problems: 4, validation_problems: 2}",
]
# The overrides that bring a command down to seconds.
SMALLER = {
    "run": _STUDY,
    "plan": _STUDY,
    "probe": [*_PROBE, "compute.precision=fp32"],
    "diagnose": _PROBE,
    "numbers train": _NUMBERS,
    "repair": [*_PROBE, "probe.items=4", "posttraining.validation_items=4"],
}


def shown_commands(page):
    """Each as its arguments, and the output that the page shows for it."""
    for kind, block in re.findall(r"```(sh|console)\n(.*?)```", page.read_text(), re.DOTALL):
        lines = block.replace("\\\n", " ").splitlines()
        output = "\n".join(lines[1:]) if kind == "console" else None
        for line in lines[:1] if output else lines:
            words = shlex.split(line.removeprefix("$ "), comments=True)
            starts = [n for n, word in enumerate(words) if word.rpartition("/")[2] == "recovery"]
            if starts:
                yield words[starts[0] + 1 :], output


def find_command(arguments):
    command = typer.main.get_command(app)
    while arguments and hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    return command, arguments


def lay_out_stand_ins():
    """Files under the names that the pages use. A folder wins over a hub id of its name."""
    Path("calculator.yaml").unlink()
    shutil.copytree(ROOT / "tests/cases/published", "tests/cases/published")
    shutil.copytree(ROOT / "results", "results")
    for name in ("demo", "h51", "pilot"):
        shutil.copytree("study", f"runs/{name}")
    for name in ("MODEL", "YOUR_MODEL", "Qwen/Qwen2.5-1.5B", "HuggingFaceTB/SmolLM2-135M"):
        tiny.save_model(Path(name), layers=1)
    apt4 = ("speakleash/Bielik-1.5B-v3", "path/to/apt4")
    for name in ("TOKENIZER", "YOUR_TOKENIZER", *apt4):
        tiny.save_tokenizer(Path(name), "sentencepiece")
    tiny.save_chat_model(Path("HuggingFaceTB/SmolLM2-135M-Instruct"))
    for name in ("TEXT_IN_YOUR_LANGUAGE/a.txt", "TEXT_IN_ENGLISH/a.txt"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("".join(f"Line {n} of {name}.\n" for n in range(200)))
    for language in write_texts(Path()):
        lines = (json.dumps({"text": f"Held-out {language} text {n}."}) for n in range(9))
        Path(f"{language}-held-out.jsonl").write_text("\n".join(lines))
    for name in ("hindi.jsonl", "hindi-held-out.jsonl"):
        write_documents(Path(name), prose("Devanagari", 3))
    Path("quiz.csv").write_text("question,answer\na,1\nb,2\nc,3\n")
    recovery.copy("packs/czech", "YOUR_LANGUAGE")
    before, *after = (noisy_pair(n, 0.6 if n else 0.4, 0.7, items=40) for n in range(4))
    save_pair(Path("base"), before)
    Path("runs/sft").mkdir()
    save_pair(Path("runs/sft/seed0"), after[0])
    pairs = {"S C": before, "subject comparator": before, "S2 C2": after[0]}
    pairs |= {"s0 c0": after[0], "s1 c1": after[1], "gs gc": after[2]}
    for names, pair in pairs.items():
        for name, model in zip(names.split(), (pair.subject, pair.comparator), strict=True):
            save(Path(f"{name}.csv"), model)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p != TUTORIAL and any(shown_commands(p))], ids=lambda p: p.stem
)
def test_the_commands_of_a_page_work_in_their_order(page, format_1, cli):
    lay_out_stand_ins()
    if page.stem == "audit":
        recovery.transplant("MODEL", "TOKENIZER", "smollm2-apt4")
        recovery.extend("MODEL", "extended", text="polish.jsonl", tokens=5)
    if page.stem in ("export", "endpoints"):
        recovery.transplant("MODEL", "TOKENIZER", "smollm2-pl")
    for arguments, output in shown_commands(page):
        text = " ".join(arguments)
        if ONLY_PARSED.match(text):
            command, rest = find_command(arguments)
            given = command.make_context("recovery", rest).params
            if recipe := given.get("recipe"):
                load_recipe(recipe.replace("RECIPE", "h51"), given["overrides"] or ())
            continue
        smaller = next((sets for start, sets in SMALLER.items() if text.startswith(start)), [])
        fewer = ["--items=4"] * text.startswith(("probe", "diagnose"))
        fewer += ["--tokens=5"] * text.startswith("extend")
        fewer += ["--budget-tokens=800"] * text.startswith("repair")
        outcome = cli(*arguments, *fewer, *(f"--set={one}" for one in smaller))
        assert outcome.code == 0, f"{text}: {outcome.err}"
        assert output in (None, outcome.out.rstrip())


@pytest.mark.slow
def test_the_tutorial_can_be_followed_in_an_empty_folder(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(r"```yaml\n# (\S+)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
        Path(name).write_text(text)
    smaller = [f"--set={key}={json.dumps(value)}" for key, value in SMALL_DEMO.items()]
    for arguments, _ in shown_commands(TUTORIAL):
        outcome = cli(*arguments, *(smaller if arguments[0] in ("run", "plan") else ()))
        assert outcome.code == 0, f"{' '.join(arguments)}: {outcome.err}"
    report = json.loads(Path("runs/demo/report.json").read_text())
    assert list(report["spending"]["warm"]["steps"]) == ["sft", "grpo"]


def test_the_python_examples_run(format_1, monkeypatch, capsys):
    lay_out_stand_ins()
    shutil.rmtree("runs/demo")
    run = recovery.run

    def run_smaller(recipe, *, overrides=(), **more):
        return run(recipe, overrides=dict(overrides) | SMALL_DEMO, **more)

    monkeypatch.setattr(recovery, "run", run_smaller)
    pages = "".join(page.read_text() for page in PAGES)
    examples = re.findall(r"```python\n(.*?)```", pages, re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})
    assert "'estimate'" in capsys.readouterr().out


def test_a_command_in_running_text_has_the_flags_that_it_is_given():
    for page in PAGES:
        for mention in re.findall(r"`recovery ([a-z][^`]*)`", page.read_text()):
            command, rest = find_command(mention.split())
            flags = {flag for option in command.params for flag in option.opts}
            assert {word for word in rest if word.startswith("--")} <= flags, mention
