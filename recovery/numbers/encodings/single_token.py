"""Encodings that give a whole number one token, and carry its value beside it."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal

import torch
from torch.nn import functional

from recovery.numbers.encodings.interface import Encoding, Token


def plain_text(value: float) -> str:
    """Return the shortest text without an exponent that reads back as this very float."""
    return f"{Decimal(repr(value)):f}".removesuffix(".0") if math.isfinite(value) else repr(value)


class SingleToken(Encoding):
    """A subclass gives a number's `signal`, `embed_numbers` it, `costs` it and `read`s it back."""

    extra_tokens = 1
    feature_count = 1
    pattern = r"-?(?:[0-9]*\.[0-9]+|0|[1-9][0-9]*)"
    loss_weight = 1.0

    def numbers(self, text: str) -> list[re.Match[str]]:
        """Find the numbers that get a token. One that the encoding cannot hold stays text."""
        # An arm also reads languages with a decimal comma.
        read = re.sub("(?<=[0-9]),(?=[0-9])", ".", text) if self.is_grafted else text
        return [number for number in re.finditer(self.pattern, read) if self.holds(number[0])]

    def tokenize(self, text: str) -> list[Token]:
        tokens, start = [], 0
        for number in self.numbers(text):
            tokens += self.as_text(text[start : number.start()])
            tokens.append(Token(self.alphabet.size, number[0]))
            start = number.end()
        return tokens + self.as_text(text[start:])

    def features(self, tokens: Sequence[Token]) -> Sequence[Sequence[float]]:
        blank = (0.0,) * self.feature_count
        return [self.describe(token.text) if token.text else blank for token in tokens]

    def embed(
        self, vectors: torch.Tensor, ids: torch.Tensor, features: torch.Tensor
    ) -> torch.Tensor:
        is_number = ids == self.alphabet.size  # [rows, length]
        embedded = self.embed_numbers(vectors[is_number], features[is_number])
        return vectors.index_put((is_number,), embedded.to(vectors.dtype))

    def number_costs(
        self, hidden: torch.Tensor, ids: torch.Tensor, features: torch.Tensor
    ) -> tuple[torch.Tensor, float]:
        is_number = ids == self.alphabet.size  # [targets]
        costs = self.costs(hidden[is_number], features[is_number]).float()
        return costs.new_zeros(len(ids)).index_put((is_number,), costs), self.loss_weight

    def complete(self, hidden: torch.Tensor, ids: list[int]) -> list[Token]:
        rows = [row for row, i in enumerate(ids) if i == self.alphabet.size]
        texts = dict(zip(rows, self.read(hidden[rows]), strict=True))
        return [Token(i, texts.get(row, "")) for row, i in enumerate(ids)]

    def holds(self, text: str) -> bool:
        return math.isfinite(float(text))

    def describe(self, text: str) -> Sequence[float]:
        """Return a number's features."""
        return (float(text),)

    def signal(self, features: torch.Tensor) -> torch.Tensor:
        """Turn [numbers, feature_count] into what the model is told, [numbers, signals] in fp32."""
        raise NotImplementedError

    def embed_numbers(self, vectors: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        """Return the numbers' input vectors, from their token's `vectors` of [numbers, width]."""
        raise NotImplementedError

    def costs(self, hidden: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        """Return the loss of each number's value, from the states of [numbers, width] before it."""
        raise NotImplementedError

    def read(self, hidden: torch.Tensor) -> list[str]:
        """Return the number that each of the states of [numbers, width] predicts."""
        raise NotImplementedError

    def widening(self, count: int) -> torch.nn.Module:
        """Pad so many signals with zeros, as published. A narrower model learns a projection."""
        if count <= self.width:
            return torch.nn.ConstantPad1d((0, self.width - count), 0.0)
        return torch.nn.Linear(count, self.width, bias=False)


class XVal(SingleToken):
    """The value scales one vector (arXiv 2310.02989). Unlike the paper's, this model is causal."""

    pattern = r"(?<!['0-9.])-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?(?!\.?[0-9]|')"

    def build(self) -> None:
        # Normalisation would erase the size of a vector that stood alone.
        self.anchor = torch.nn.Parameter(torch.randn(self.width) * self.scale)
        self.head = torch.nn.Sequential(
            torch.nn.LayerNorm(self.width),
            torch.nn.Linear(self.width, 4 * self.width),
            torch.nn.GELU(),
            torch.nn.Linear(4 * self.width, 1),
        )

    def squeezed(self, values: torch.Tensor) -> torch.Tensor:
        """Bring values to a size that a model can take, by the unit or by their logarithm."""
        if self.settings.unit:
            return values / self.settings.unit
        logarithms = values.sign() * (2.5 + (values.abs().clamp(max=1e15) + 1e-14).log10() / 6)
        return torch.where(values.abs() < 1e-14, 0, logarithms)

    def restored(self, scalars: torch.Tensor) -> torch.Tensor:
        """Undo `squeezed`."""
        if self.settings.unit:
            return scalars * self.settings.unit
        sizes = 10 ** (6 * (scalars.abs() - 2.5)) - 1e-14
        # This bound is what 1e-14, the smallest size that is held, is squeezed to.
        return torch.where(scalars.abs() < 0.2168, 0, scalars.sign() * sizes)

    def signal(self, features: torch.Tensor) -> torch.Tensor:
        return self.squeezed(features).float()

    def embed_numbers(self, vectors: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        return vectors * self.signal(features) + self.anchor

    def costs(self, hidden: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        return (self.head(hidden).float() - self.signal(features))[:, 0].square()

    def read(self, hidden: torch.Tensor) -> list[str]:
        return list(map(plain_text, self.restored(self.head(hidden)[:, 0].double()).tolist()))


class Fone(SingleToken):
    """A number is a point on a circle for each power of ten (arXiv 2502.09741)."""

    adds_features = True
    # The minus sign stays text.
    pattern = r"[0-9]*\.[0-9]+|0|[1-9][0-9]*"

    def build(self) -> None:
        self.feature_count = count = sum(self.settings.places)
        self.loss_weight = 10 / count
        self.widen = self.widening(2 * count)
        # The published head has no weights. A narrower model needs some.
        is_wide = 2 * count <= self.width
        self.narrow = torch.nn.Identity() if is_wide else torch.nn.Linear(self.width, 2 * count)

    def holds(self, text: str) -> bool:
        whole, _, fraction = text.partition(".")
        before, after = self.settings.places
        return len(whole.lstrip("0")) <= before and len(fraction.rstrip("0")) <= after

    def describe(self, text: str) -> Sequence[float]:
        """Return the digits, lowest first. Phases from a float would be noise past 16 digits."""
        whole, _, fraction = text.partition(".")
        before, after = self.settings.places
        digits = whole.lstrip("0").zfill(before) + fraction.rstrip("0").ljust(after, "0")
        return [float(digit) for digit in reversed(digits)]

    def circles(self, digits: torch.Tensor) -> torch.Tensor:
        """Return for each place the cosine and sine of the number over ten times that place."""
        places = torch.arange(self.feature_count, device=digits.device, dtype=torch.float64)
        # A digit turns its own place's circle by tenths, and each higher one ten times less.
        weights = (10 ** (places[:, None] - places - 1).clamp(max=0)).triu()  # [places, places]
        turns = digits @ weights  # [numbers, places]
        points = torch.stack([(math.tau * turns).cos(), (math.tau * turns).sin()], dim=-1)
        # The number zero gets no signal at all.
        return points.flatten(1) * digits.any(dim=1, keepdim=True)  # [numbers, 2 * places]

    def signal(self, features: torch.Tensor) -> torch.Tensor:
        return self.circles(features).float()

    def embed_numbers(self, vectors: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        return vectors + self.scale * self.widen(self.signal(features))

    def _logits(self, hidden: torch.Tensor) -> torch.Tensor:
        state = self.narrow(functional.layer_norm(hidden.float(), (self.width,)))
        points = state[:, : 2 * self.feature_count].unflatten(1, (-1, 2))  # [numbers, places, 2]
        angles = math.tau * torch.arange(10, device=hidden.device) / 10
        return points.float() @ torch.stack([angles.cos(), angles.sin()])  # [numbers, places, 10]

    def costs(self, hidden: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        logprobs = self._logits(hidden).float().log_softmax(-1)
        return -logprobs.gather(2, features.long()[..., None]).sum((1, 2))

    def read(self, hidden: torch.Tensor) -> list[str]:
        return [self.spelled(digits) for digits in self._logits(hidden).argmax(-1).tolist()]

    def spelled(self, digits: Sequence[float]) -> str:
        """Undo `describe`."""
        text, before = "".join(str(int(d)) for d in reversed(digits)), self.settings.places[0]
        return f"{text[:before].lstrip('0') or 0}.{text[before:]}".rstrip("0").removesuffix(".")


def float_bits(values: torch.Tensor) -> torch.Tensor:
    """Return the 64 bits of each float64 along a new last axis, the sign first."""
    shifts = torch.arange(63, -1, -1, device=values.device)
    return (values.contiguous().view(torch.int64)[..., None] >> shifts) & 1


def bits_float(bits: torch.Tensor) -> torch.Tensor:
    """Undo `float_bits`."""
    shifts = torch.arange(63, -1, -1, device=bits.device)
    return (bits.long() << shifts).sum(-1).view(torch.float64)


class BitTokens(SingleToken):
    """A number is the IEEE 754 bits of itself and of its reciprocal (arXiv 2510.06824)."""

    adds_features = True
    loss_weight = 10 / 64

    def build(self) -> None:
        self.widen, self.head = self.widening(128), torch.nn.Linear(self.width, 64)

    def signal(self, features: torch.Tensor) -> torch.Tensor:
        bits = float_bits(torch.cat([features, 1 / features], dim=1))  # [numbers, 2, 64]
        return 2.0 * bits.flatten(1) - 1

    def embed_numbers(self, vectors: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        signs = self.scale * self.widen(self.signal(features))
        if self.settings.replaces_vector:
            return signs * math.sqrt(max(self.width / 128, 1))
        return vectors + signs

    def costs(self, hidden: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
        logits, bits = (
            self.head(hidden).float(),
            float_bits(features[:, 0]).float(),
        )  # [numbers, 64]
        return functional.binary_cross_entropy_with_logits(logits, bits, reduction="none").sum(1)

    def read(self, hidden: torch.Tensor) -> list[str]:
        return list(map(plain_text, bits_float(self.head(hidden) > 0).tolist()))
