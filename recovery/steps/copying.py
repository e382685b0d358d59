"""Teaching a model to repeat text that is written in its new tokens.

A transplanted row is a mean of old ones, so the new rows are much alike. Training on text teaches
which token is likely, but hardly tells two of them apart. The model then garbles any word that it
quotes from a question. Repeating a sentence needs just that skill.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle
from typing import TYPE_CHECKING, Any

from data_gen.passages import Passage
from data_gen.sentences import sentences
from recovery.cures.parts import Parts, TextSupply, TextUse
from recovery.cures.text_steps import TextMethod

if TYPE_CHECKING:
    from recovery.cures.training import Training

# A request and the template's own text take no more than this.
FRAME_TOKENS = 160
_REQUESTS = (
    "Repeat this text exactly:\n{}",
    "Copy the following, word for word.\n{}",
    "{}\nWrite that again, and change nothing.",
)


@dataclass(frozen=True)
class Repeats(TextUse):
    """It turns the sentences of each passage into a request to repeat them, with its answer."""

    def longest_row(self, passage_bytes: int) -> int:
        return 2 * passage_bytes + FRAME_TOKENS

    def passages(self, supply: TextSupply) -> Iterator[Passage]:
        specials = supply.subject.special_tokens.values()
        for passage, request in zip(super().passages(supply), cycle(_REQUESTS), strict=False):
            if passage.messages:
                yield passage
                continue
            text = " ".join(sentences(passage.text))
            # A chat template would read text that spells a special token as that token.
            if not text or any(name in text for name in specials):
                continue
            if supply.subject.chat:
                asked = {"role": "user", "content": request.format(text)}
                yield Passage(text, messages=[asked, {"role": "assistant", "content": text}])
            else:
                yield Passage(f"{text}\n{text}")


class Copying(TextMethod):
    """It trains the model to repeat sentences, so that it can quote words in its new tokens."""

    @property
    def parts(self) -> Parts:
        return replace(super().parts, text=Repeats(self.step_tokens))

    def fit(self, training: "Training") -> dict[str, Any]:
        return training.supervise()


STEP = Copying
