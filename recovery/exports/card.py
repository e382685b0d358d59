"""The model card. It is a Document like the report, so names and notes stay text."""

from evals.report import phrases
from evals.report.as_markdown import as_markdown
from evals.report.document import Block, Cautions, Document, Paragraph, Row, Section, Table
from evals.report.escapes import markdown
from evals.report.sections.setup import treatment, with_lora
from evals.report.shapes import Report
from evals.run_folder.reader import FinishedStage, RunFolder
from evals.run_folder.treatment import trained_lora
from recovery.exports.choice import Candidate, Choice
from recovery.exports.origins import origins
from recovery.exports.portable import Portable

_UNMEASURED = "This folder holds a model as it was given, with no figures on what it can do."
ON_GGUF = (
    "model.gguf is the same model, unquantized, for llama.cpp. With the Modelfile it runs in "
    "Ollama 0.30 or later."
)


def model_card(run: RunFolder, report: Report, choice: Choice, usage: list[Paragraph]) -> str:
    """Return the card of a study's model as Markdown. `usage` says how to load the model."""
    opening: list[Block] = [_what_it_is(report, choice.model)]
    if report["cautions"]:
        opening.append(Cautions(report["cautions"]))
    document = Document(
        f"{report['name']}: subject after {_name(report, choice.model)}",
        report["note"],
        phrases.verdict(report),
        report["headline"],
        opening,
        [
            Section("results", "Results", _results(report, choice)),
            Section("training", "Training", [_training(run, choice.model)]),
            Section("use", "Use", [*usage]),
        ],
    )
    return as_markdown(document)


def plain_card(name: str, usage: list[Paragraph]) -> str:
    """Return the card of a model that no study has measured."""
    paragraphs = [f"# {markdown(name)}", _UNMEASURED, *(markdown(one.text) for one in usage)]
    return "\n\n".join(paragraphs) + "\n"


def selection_warning(best_of: int) -> str:
    return (
        f"This model was chosen as the best of {best_of} on the probe, so its probe accuracy is "
        "biased upward. Measure it on fresh problems, or quote its method's mean over seeds."
    )


def _what_it_is(report: Report, model: Candidate) -> Paragraph:
    method = report["methods"][model.method]
    scope = "That verdict is the study's, over all its runs. This folder holds one of them:"
    if method["is_pretraining"]:
        scope = "That verdict is on post-training, which this model did not have. It is"
        comparator = "pretrained on the same text"
    elif method["subject_only"]:
        comparator = "not post-trained"
    else:
        comparator = "post-trained on the same problems"
    return Paragraph(
        f"{scope} the model with the new tokenizer (the subject) after {_name(report, model)}. "
        f"The comparator kept the original tokenizer and was {comparator}."
    )


def _name(report: Report, model: Candidate) -> str:
    return _run_name(report, model.method, model.seed)


def _run_name(report: Report, method: str, seed: int) -> str:
    label = phrases.label(report, method)
    return label if report["methods"][method]["is_pretraining"] else f"{label}, seed {seed}"


def _results(report: Report, choice: Choice) -> list[Block]:
    before, model = report["before"], choice.model
    rows: list[Row] = [["Before post-training", *phrases.stage(before)]]
    for name, method in report["methods"].items():
        for run in method["runs"]:
            label = _run_name(report, name, run["seed"] or 0)
            if (name, run["seed"]) == (model.method, model.seed):
                label += " (this model)"
            rows.append([label, *phrases.stage(run["after"])])
        if len(method["runs"]) > 1:
            mean = f"{phrases.label(report, name)}, mean over seeds"
            rows.append([mean, *phrases.stage(method["after"])])
    note = (
        f"Greedy decoding on {phrases.count(before['items'], 'item')} in "
        f"{phrases.count(before['prompts'], 'prompt')}. The deficit is subject minus comparator, "
        f"with its 95% interval.{phrases.reconstruction(report)}"
    )
    if report["base"]:
        note += f" The untouched base scored {phrases.percent(report['base']['accuracy'])}."
    blocks: list[Block] = [Paragraph(_how_chosen(choice))]
    if not model.valid:
        faults = phrases.sentences(report["methods"][model.method]["faults"])
        blocks.append(Paragraph(f"This model's score is no valid result. {faults}"))
    blocks.append(Table("Accuracy on the arithmetic probe", ["Model", *phrases.STAGE], rows, note))
    return blocks + _bits_per_byte(report, model)


def _how_chosen(choice: Choice) -> str:
    if choice.best_of > 1:
        return selection_warning(choice.best_of)
    if sum(candidate.valid for candidate in choice.candidates) > 1:
        return (
            "This model was asked for by name. If it was picked for its score below, that score "
            "is biased upward."
        )
    return "No score was used to choose this model."


def _bits_per_byte(report: Report, model: Candidate) -> list[Block]:
    labels = {
        ("base", None, None, None): "The untouched base",
        ("before", "subject", None, None): "Subject before post-training",
        ("after", "subject", model.method, model.seed): "This model",
    }
    found = {
        labels[place]: one["languages"]
        for one in report["bits_per_byte"]
        if (place := (one["role"], one["arm"], one["method"], one["seed"])) in labels
    }
    languages = list(dict.fromkeys(name for scores in found.values() for name in scores))
    rows: list[Row] = [
        [label, *(phrases.number(scores.get(name), ".3f") for name in languages)]
        for label, scores in found.items()
    ]
    return [Table("Bits per byte on held-out text", ["Model", *languages], rows)] if rows else []


def _training(run: RunFolder, model: Candidate) -> Table:
    rows: list[Row] = [[label, value] for label, value in origins(run, model).items()]
    after = run.model("after", arm="subject", method=model.method, seed=model.seed)
    trained: list[tuple[str, FinishedStage, str]] = []
    if (before := run.model("before", arm="subject")).training:
        stage = run.training(before)
        trained.append(("Continued pretraining", stage, with_lora(trained_lora(stage))))
    if run.study.method(model.method).is_pretraining:
        stage = run.training(after)
        trained.append((phrases.method_name(model.method), stage, with_lora(trained_lora(stage))))
    else:
        steps = run.study.steps(model.method)
        for step, stage in zip(steps, run.trainings(after), strict=True):
            which = f": {phrases.method_name(step.name)}" if len(steps) > 1 else ""
            how = f", {treatment(run, model.method, step)}"
            trained.append((f"Post-training{which}", stage, how))
    for label, stage, how in trained:
        size = f"{stage.facts.tokens:,} tokens in {phrases.count(stage.facts.steps, 'step')}"
        rows.append([label, f"{size}, learning rate {stage.facts.learning_rate:g}{how}"])
    return Table("", ["Part", "Is"], rows, "A local input is named by its hash.", words=2)


def usage_paragraphs(portable: Portable, *, gguf: bool) -> list[Paragraph]:
    """Say how to load and ask the model, with whatever its users should be warned of."""
    vocabulary = portable.vocabulary
    versions = "4.57 and 5" if portable.suits_version_4 else "5"
    kind = "It is a base model, which continues text."
    if vocabulary.chat:
        stops = phrases.listed(map(vocabulary.name_of, vocabulary.chat.stops))
        kind = f"Ask it through its chat template. It stops at {stops}."
    texts = [
        f"It loads with AutoModelForCausalLM and AutoTokenizer of transformers {versions}, without "
        f"remote code. {kind} In training, text that spelled a special token was ordinary text; "
        "for that, pass split_special_tokens=True."
    ]
    if portable.as_llama:
        texts.append(
            "It was trained as Qwen2 and is stored as the Llama that computes the same function, "
            "because beside a Qwen2 config AutoTokenizer would change this tokenizer's ids."
        )
    if gguf:
        texts.append(ON_GGUF)
    texts += portable.warnings
    texts.append("The licences of the starting model and of the tokenizer apply to it.")
    return [Paragraph(text) for text in texts]
