"""Documents for the miniature: prose from a pack's grammar, and sheets of worked problems."""

import random
from collections.abc import Iterator, Sequence

from data_gen.base.errors import InputError
from data_gen.examples import draw_training_problems
from data_gen.languages import EXAMPLE_END, SLOT, LanguagePack, load_pack, load_packs
from data_gen.problems import TASKS, ProblemSettings

WORKSHEETS = "worksheets"


def generated_documents(name: str, settings: ProblemSettings) -> Iterator[str]:
    """Return the text behind a source's `generated`: worksheets, or a language pack's prose."""
    rng = random.Random("corpus")
    if name == WORKSHEETS:
        return worksheets(load_packs(settings.formats), settings, rng)
    return prose(load_pack(name), rng)


def prose(pack: LanguagePack, rng: random.Random) -> Iterator[str]:
    grammar = pack.prose
    if grammar is None:
        raise InputError(f"the language pack {pack.name!r} has no `prose` to generate text from")

    def fill(slot: str) -> str:
        return str(rng.randint(5, 99)) if slot == "number" else rng.choice(grammar.words[slot])

    def sentence() -> str:
        text = SLOT.sub(lambda slot: fill(slot[1]), rng.choice(grammar.sentences))
        return text[0].upper() + text[1:]

    while True:
        paragraphs = [
            " ".join(sentence() for _ in range(rng.randint(1, 3))) for _ in range(rng.randint(1, 3))
        ]
        yield "\n\n".join(paragraphs)


def worksheets(
    packs: Sequence[LanguagePack], settings: ProblemSettings, rng: random.Random
) -> Iterator[str]:
    for sheet in worked_problems(packs, settings, rng):
        yield "".join(question + answer for question, answer in sheet)


def worked_problems(
    packs: Sequence[LanguagePack], settings: ProblemSettings, rng: random.Random
) -> Iterator[list[tuple[str, str]]]:
    """Yield sheets of training problems in the probe's wordings: a tiny model reads no others."""
    while True:
        pack = rng.choice(packs)
        # The weights follow how long each task takes to learn.
        (task,) = rng.choices(TASKS, weights=(4, 4, 1, 1))
        yield [
            (pack.question(one, pack.probe[task]), pack.completion(one.answer) + EXAMPLE_END)
            for one in draw_training_problems(task, settings, rng.randint(3, 7), rng)
        ]
