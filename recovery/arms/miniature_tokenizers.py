"""The miniature's two tokenizers: one of Qwen's kind, and one of APT4's."""

import json
import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers.trainers import BpeTrainer

from data_gen.generated_text import prose, worksheets
from data_gen.languages import LanguagePack, load_pack, load_packs
from data_gen.problems import ProblemSettings
from recovery.arms.settings import Miniature

_DOCUMENTS = 1000
_END = "<|endoftext|>"
_SPECIALS = ["<unk>", "<s>", "</s>"]
# A piece is a word with its leading space, a digit, a run of signs, or one white space.
_BASE_PIECES = r" ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s"


def train_tokenizers(settings: Miniature, problems: ProblemSettings, out: Path) -> None:
    """Write the two tokenizers to the folders `base` and `new` in `out`."""
    home, new = load_pack(settings.base_language), load_pack(settings.new_language)
    base_text = _text(home, new, settings.foreign_share, problems)
    _save(_byte_level(base_text, settings.base_vocabulary), out / "base", {"eos_token": _END})
    new_text = _text(new, home, settings.foreign_share, problems)
    roles = dict(zip(("unk_token", "bos_token", "eos_token"), _SPECIALS, strict=True))
    _save(_metaspace(new_text, settings.new_vocabulary), out / "new", roles)


def _text(
    own: LanguagePack, other: LanguagePack, foreign_share: float, problems: ProblemSettings
) -> Iterator[str]:
    rng = random.Random(f"tokenizer/{own.name}")
    neutral = [pack for pack in load_packs(problems.formats) if pack.prose is None]
    for pack, share in ((own, 1 - foreign_share), (other, foreign_share)):
        count = round(share * _DOCUMENTS)
        yield from islice(prose(pack, rng), count)
        yield from islice(worksheets([pack, *neutral], problems, rng), count // 2)


def _byte_level(text: Iterator[str], size: int) -> Tokenizer:
    """Train a byte-level tokenizer with single digits and no BOS, as Qwen's is."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_BASE_PIECES), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = BpeTrainer(
        vocab_size=size,
        special_tokens=[_END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(text, trainer)
    return tokenizer


def _metaspace(text: Iterator[str], size: int) -> Tokenizer:
    """Train one with byte fallback and single digits. As in APT4, a newline is a fallback byte."""
    normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    learner = Tokenizer(models.BPE())
    learner.normalizer = normalizer
    learner.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split("\n", "removed"),
            pre_tokenizers.Split(Regex(r"▁?\p{L}+|\p{N}|▁?[^▁\p{L}\p{N}]+"), "isolated"),
        ]
    )
    reserved = _SPECIALS + [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = BpeTrainer(vocab_size=size, special_tokens=reserved, show_progress=False)
    learner.train_from_iterator(text, trainer)
    learnt = json.loads(learner.to_str())["model"]
    merges = [tuple(merge) for merge in learnt["merges"]]
    tokenizer = Tokenizer(
        models.BPE(learnt["vocab"], merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.add_special_tokens(_SPECIALS)
    tokenizer.normalizer = normalizer
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1, 0),
        ]
    )
    return tokenizer


def _save(tokenizer: Tokenizer, folder: Path, roles: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "TokenizersBackend"} | roles
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2))
