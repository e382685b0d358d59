"""The probe's model on transformers."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence

from evals.language_model import Request, Response
from recovery.compute.cpu_memory import reusing_memory
from recovery.compute.cpu_products import weights_laid_out
from recovery.compute.devices import device
from recovery.inference.completion import ending
from recovery.inference.plain_prompts import Encoded, Rules, answer_each
from recovery.inference.shared_prompts import answer_together
from recovery.models.context import check_context
from recovery.packing.attention import takes_packing
from recovery.tokens.answers import Asked, encode_all, line_end_ids
from recovery.tokens.vocabulary import Vocabulary
from recovery.tokens.windows import windows
from recovery.training.cpu_loss import IGNORED
from recovery.training.models import load_answering
from recovery.training.settings import GpuPath, Precision

# These bound a pass over text, in which every token gets its logits.
_BATCH_TOKENS = 8192
_MOST_LOGITS = 2**27


class TransformersModel:
    """It is a `LanguageModel`, on the fast path if `packs` is set and the model's family can."""

    def __init__(
        self,
        folder: Path,
        precision: Precision,
        *,
        packs: bool = True,
        gpu_paths: Collection[GpuPath] | None = None,
    ) -> None:
        self.folder = folder
        self.device = torch.device(device())
        self.vocabulary = Vocabulary.load(folder)
        self.model = load_answering(folder, precision, packs=packs, gpu_paths=gpu_paths)
        self.model.to(self.device).eval()
        self.line_ends = line_end_ids(self.vocabulary)

    def count_tokens(self, text: str) -> int:
        return len(self.vocabulary.encode(text))

    @torch.inference_mode()
    def respond(
        self, requests: Sequence[Request], completion_bytes: int, on_done: Callable[[Request], None]
    ) -> list[Response]:
        """Return the responses in the requests' order. `on_done` hears of each as it is ready."""
        asked = [Asked(one.prompt, one.candidates, one.turns) for one in requests]
        encoded = [Encoded(*ids) for ids in encode_all(self.vocabulary, asked)]
        longest = max(len(one.prompt) for one in encoded) + completion_bytes
        check_context(self.folder, longest, "the longest probe prompt with its completion")
        end_of = partial(ending, self.vocabulary, limit=completion_bytes)
        # A token that does not end the completion has at least one byte.
        rules = Rules(self._answer_ends(requests), end_of, most_tokens=completion_bytes)
        answer_all = answer_together if takes_packing(self.model) else answer_each
        responses: dict[int, Response] = {}
        with reusing_memory(self.device.type), weights_laid_out(self.model):
            for number, answer in answer_all(self.model, encoded, rules):
                end = end_of(answer.ids)
                assert end is not None
                responses[number] = Response(end.completion, end.cut_off, answer.logprobs)
                on_done(requests[number])
        return [responses[number] for number in range(len(requests))]

    def _answer_ends(self, requests: Sequence[Request]) -> list[int]:
        """List the ids that may follow a whole answer: line ends, and in a chat a turn's end."""
        chat = self.vocabulary.chat if requests[0].turns else None
        return [*self.line_ends, *chat.stops] if chat else self.line_ends

    @torch.inference_mode()
    def bits_per_byte(self, documents: Sequence[str], sequence_length: int) -> float:
        """Return the loss on the documents, read in windows, as bits for each byte of UTF-8."""
        check_context(self.folder, sequence_length, "pretraining.sequence_length")
        # As in pretraining, a document follows BOS, or else the end of another.
        start = [self.vocabulary.eos_id] if self.vocabulary.bos_id is None else []
        encoded = [start + self.vocabulary.encode(document) for document in documents]
        rows = [ids[window] for ids in encoded for window in windows(len(ids), sequence_length)]
        rows.sort(key=len)
        room = min(_BATCH_TOKENS, _MOST_LOGITS // self.model.config.vocab_size)
        at_once, nats = max(1, room // len(rows[-1])), 0.0
        for first in range(0, len(rows), at_once):
            nats += self._nats(rows[first : first + at_once])
        return nats / math.log(2) / sum(len(document.encode()) for document in documents)

    def _nats(self, rows: list[list[int]]) -> float:
        """Return the summed loss of every token but each row's first."""
        tensors = [torch.tensor(row) for row in rows]
        ids = pad_sequence(tensors, batch_first=True, padding_value=IGNORED).to(self.device)
        # No real token sees the padding to its right, so the model may read any id there.
        output = self.model(input_ids=ids.clamp(min=0), use_cache=False)
        logits = output.logits[:, :-1].flatten(0, 1).float()  # [rows × places, vocabulary]
        targets = ids[:, 1:].flatten()  # [rows × places]
        return torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
