"""Teaching a model to repeat text that is written in its new tokens.

A transplanted row is a mean of old ones, so the new rows are much alike. Training on text teaches
which token is likely, but hardly tells two of them apart. The model then garbles any word that it
quotes from a question. Repeating a sentence needs just that skill.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle

from data_gen.base.errors import InputError
from data_gen.passages import Passage
from data_gen.sentences import sentences
from recovery.cures.parts import Parts, TextSupply, TextUse
from recovery.cures.schedule import passage_rows
from recovery.steps.text import TextTraining

# A request and the template's own text take no more tokens than so many bytes can.
_FRAME_BYTES = 150
_REQUESTS = (
    "Repeat this text exactly:\n{}",
    "Copy the following, word for word.\n{}",
    "{}\nWrite that again, and change nothing.",
)


@dataclass(frozen=True)
class Repeats(TextUse):
    """It turns the sentences of each passage into a request to repeat them, with its answer."""

    def row_bytes(self, passage_bytes: int) -> int:
        return 2 * passage_bytes + _FRAME_BYTES

    def passages(self, supply: TextSupply) -> Iterator[Passage]:
        for passage, request in zip(super().passages(supply), cycle(_REQUESTS), strict=False):
            if passage.messages:
                yield passage
            elif not (text := " ".join(sentences(passage.text))):
                continue
            elif not supply.subject.chat:
                yield Passage(f"{text}\n{text}")
            else:
                asked = {"role": "user", "content": request.format(text)}
                copy = Passage(text, messages=[asked, {"role": "assistant", "content": text}])
                if _can_be_written(copy, supply):
                    yield copy


def _can_be_written(conversation: Passage, supply: TextSupply) -> bool:
    """A template cannot write text that spells one of its own tokens, in either model."""
    try:
        for vocabulary in (supply.subject, supply.original):
            if vocabulary.chat:
                passage_rows(conversation, vocabulary)
    except InputError:
        return False
    return True


class Copying(TextTraining):
    """It trains the model to repeat sentences, so that it can quote words in its new tokens."""

    @property
    def parts(self) -> Parts:
        return replace(super().parts, text=Repeats(self.step_tokens))


STEP = Copying
