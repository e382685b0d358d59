"""The stage in which a model replies to prompts, or goes on from them if it does not chat."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from data_gen.base.files import write_lines
from evals.replies import language_of, loops
from evals.run_folder.reader import read_replies
from evals.run_folder.schema import REPLIES, Reply
from recovery.scoring.reply_prompts import read_reply_prompts
from recovery.stages.stage import Context, Job, Size, Stage
from recovery.tokens.answers import shared_length
from recovery.tokens.conversations import render_prompt, reply_form
from recovery.tokens.counterparts import new_ids
from recovery.tokens.vocabulary import Vocabulary
from recovery.training.settings import Precision

if TYPE_CHECKING:
    from recovery.inference.transformers_model import TransformersModel

# This is a guess for `plan` and the progress bar, since no reply's length is known beforehand.
_CHARACTERS_A_TOKEN = 3


@dataclass(frozen=True, kw_only=True)
class Replies(Stage):
    """It writes the replies of its input `model`, and how likely that finds the original's.

    The input `original` has the original's tokenizer, and `originals` its replies. The original's
    own stage has no `originals`.
    """

    # This is the most that the input `prompts` can hold.
    count: int
    most_characters: int
    is_chat: bool
    precision: Precision

    version = 2
    work = "probe"

    def size(self, context: Context) -> Size:
        return Size(tokens=self.count * self.most_characters // _CHARACTERS_A_TOKEN)

    def run(self, job: Job) -> None:
        from recovery.inference.replies import write

        model, prompts = load_writer(job, self.precision), read_reply_prompts(job.inputs["prompts"])
        vocabulary, done = model.vocabulary, 0

        def on_token() -> None:
            nonlocal done
            done += 1
            guess = len(prompts) * self.most_characters // _CHARACTERS_A_TOKEN
            job.progress(done, max(done, guess))

        asked = [self._encode(vocabulary, prompt.text) for prompt in prompts]
        written = write(model, asked, self.most_characters, on_token=on_token)
        originals = [(one.text, one.stops) for one in written]
        if "originals" in job.inputs:
            originals = [(one.text, one.stops) for one in read_replies(job.inputs["originals"])]
        new = set(new_ids(Vocabulary.load(job.inputs["original"]), vocabulary))
        rows = [
            Reply(
                item=prompt.item,
                language=prompt.language,
                prompt=prompt.text,
                is_own=prompt.is_own,
                text=reply.text,
                in_language=prompt.code is not None and language_of(reply.text) == prompt.code,
                stops=reply.stops,
                loops=loops(reply.text),
                tokens=len(reply.ids),
                new_tokens=sum(token in new for token in reply.ids),
                original_bits=round(self._bits(model, prompt.text, *original), 4),
                # The end of a reply counts as a byte.
                original_bytes=len(original[0].encode()) + 1,
            )
            for prompt, reply, original in zip(prompts, written, originals, strict=True)
        ]
        write_lines(job.out / REPLIES, (row.model_dump() for row in rows))

    def _encode(self, vocabulary: Vocabulary, prompt: str, reply: str = "") -> list[int]:
        if self.is_chat:
            return vocabulary.encode_rendered(render_prompt(vocabulary, [prompt]) + reply)
        start = [vocabulary.eos_id] if vocabulary.bos_id is None else []
        return start + vocabulary.encode(prompt + reply)

    def _bits(self, model: "TransformersModel", prompt: str, reply: str, stops: bool) -> float:
        from recovery.inference.replies import bits_of

        vocabulary = model.vocabulary
        ids = self._encode(vocabulary, prompt, reply)
        # A token that joins the prompt's end to the reply belongs to the reply.
        start = max(1, shared_length(ids, self._encode(vocabulary, prompt)))
        if stops:
            ids.append(reply_form(vocabulary).end if self.is_chat else vocabulary.eos_id)
        return bits_of(model, ids, start)


def load_writer(job: Job, precision: Precision) -> "TransformersModel":
    """Load the job's input `model`, on the fast path that the probe takes."""
    from recovery.inference.transformers_model import TransformersModel

    packs = "probe" not in job.compute.plain_paths
    return TransformersModel(
        job.inputs["model"], precision, packs=packs, gpu_paths=job.compute.gpu_paths
    )
