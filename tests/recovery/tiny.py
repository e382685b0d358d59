"""Small trained tokenizers and tiny real models, for any test that needs one."""

import copy
import json
from functools import cache

from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from recovery.models import families

KINDS = ("byte_level", "sentencepiece", "unigram")
FAMILIES = tuple(families.FAMILIES)

ENGLISH = (
    "The quick brown fox jumps over the lazy dog. What is the sum of these numbers?",
    "Which number is larger? Sort the numbers from the smallest; the answer is there.",
    "Q: 1 + 2 - 3 = 0, 4.5 and 6789\nA: the answer\n\n",
)
POLISH = (
    "Zażółć gęślą jaźń. Ile wynosi suma tych liczb? Która liczba jest większa?",
    "Uporządkuj liczby od najmniejszej; odpowiedź jest tam, gdzie żółw i łódź.",
    "Q: 1 + 2 - 3 = 0, 4.5 i 6789\nA: odpowiedź\n\n",
)
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
_WINDOWS = {
    "head_dim": 8,
    "sliding_window": 7,
    "layer_types": ["sliding_attention", "full_attention"],
}
_EXPERTS = {"num_experts_per_tok": 2}
# Each family's oddities, made large enough to show where they are ignored.
_ODDITIES = {
    "gemma2": _WINDOWS
    | {"attn_logit_softcapping": 0.02, "final_logit_softcapping": 0.5, "query_pre_attn_scalar": 1},
    "gemma3_text": _WINDOWS | {"query_pre_attn_scalar": 4, "rope_theta": 5000.0},
    "phi3": {"sliding_window": 7, "partial_rotary_factor": 0.5},
    "granite": {
        "logits_scaling": 0.25,
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.5,
        "attention_multiplier": 2.0,
    },
    "smollm3": {"no_rope_layer_interval": 2},
    "gpt_neox": {"rotary_pct": 0.5, "rotary_emb_base": 500},
    "qwen3_moe": _EXPERTS | {"num_experts": 4, "moe_intermediate_size": 8, "norm_topk_prob": True},
    "mixtral": _EXPERTS | {"num_local_experts": 4},
}
_BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
_SPECIALS = ["<unk>", "<s>", "</s>"]


def _byte_level(texts, size):
    """Train one of Qwen's kind: single digits, `<|endoftext|>` last, no BOS."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size - 1,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.add_special_tokens(["<|endoftext|>"])
    return tokenizer


def _with_byte_fallback(tokenizer, trainer, texts):
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(), pre_tokenizers.Digits(True)]
    )
    tokenizer.train_from_iterator([line for text in texts for line in text.splitlines()], trainer)
    spec = json.loads(tokenizer.to_str())
    spec["model"]["byte_fallback"] = True
    spec["added_tokens"] = spec["added_tokens"][: len(_SPECIALS)]
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1, 0),
        ]
    )
    return tokenizer


def _sentencepiece(texts, size):
    """Train one of APT4's kind: a prefix space always, byte fallback, single digits, BOS."""
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=_SPECIALS + _BYTE_TOKENS, show_progress=False
    )
    tokenizer = _with_byte_fallback(Tokenizer(models.BPE(unk_token="<unk>")), trainer, texts)
    tokenizer.pre_tokenizer = None
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


def _unigram(texts, size):
    """Train one of T5's kind: a prefix space unless there is one, byte fallback, EOS appended."""
    trainer = trainers.UnigramTrainer(
        vocab_size=size,
        special_tokens=_SPECIALS + _BYTE_TOKENS,
        unk_token="<unk>",
        show_progress=False,
    )
    spec = json.loads(_with_byte_fallback(Tokenizer(models.Unigram()), trainer, texts).to_str())
    # The trainer's order of pieces and their scores differ from run to run.
    fixed = len(_SPECIALS + _BYTE_TOKENS)
    pieces = sorted(piece for piece, _ in spec["model"]["vocab"][fixed:])
    spec["model"]["vocab"][fixed:] = [[piece, -5.0 - i / 1000] for i, piece in enumerate(pieces)]
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.post_processor = processors.TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", 2)]
    )
    return tokenizer


@cache
def _trained(kind, texts, size):
    train = {"byte_level": _byte_level, "sentencepiece": _sentencepiece, "unigram": _unigram}[kind]
    return train(texts, size).to_str()


def tokenizer(kind, texts=ENGLISH, size=400):
    """Return a `tokenizers.Tokenizer` of at most `size` tokens, which the caller may change."""
    return Tokenizer.from_str(_trained(kind, tuple(texts), size))


def save_tokenizer(folder, kind, texts=ENGLISH, size=400):
    """Write a folder with only a tokenizer.json."""
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer(kind, texts, size).save(str(folder / "tokenizer.json"))
    return folder


def model(family, vocab_size, *, tied=True, width=16, layers=2, seed=0, **options):
    """Return a randomly initialised model in evaluation mode, without special ids."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    shape = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": 2}
    if family != "gpt2":
        shape |= {"intermediate_size": 2 * width, "num_key_value_heads": 1}
    shape |= copy.deepcopy(_ODDITIES.get(family, {}))
    if "layer_types" in shape:
        shape["layer_types"] = (shape["layer_types"] * layers)[:layers]
    config = AutoConfig.for_model(
        family,
        vocab_size=vocab_size,
        tie_word_embeddings=tied,
        max_position_embeddings=1024,
        bos_token_id=None,
        eos_token_id=None,
        pad_token_id=None,
        **shape | options,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        # SDPA ignores Gemma 2's bound on the scores.
        attention = {"attn_implementation": "eager"} if family == "gemma2" else {}
        return AutoModelForCausalLM.from_config(config, **attention).eval()


def save_model(
    folder, family="qwen2", kind="byte_level", *, padding=0, dtype=None, shard_size="1GB", **shape
):
    """Write a model folder. `padding` counts rows without a token; `shape` goes to `model`."""
    from recovery.tokens.vocabulary import Vocabulary

    vocabulary = Vocabulary.load(save_tokenizer(folder, kind))
    built = model(family, vocabulary.size + padding, **shape)
    (built.to(dtype) if dtype else built).save_pretrained(folder, max_shard_size=shard_size)
    vocabulary.save(folder)
    return folder


def save_chat_model(
    folder,
    family="llama",
    kind="byte_level",
    *,
    template=CHATML,
    specials=("<|im_start|>", "<|im_end|>"),
    words=(),
    stops=("<|im_end|>",),
    named=None,
    **shape,
):
    """Write a chat model as transformers does. `named` holds keys of tokenizer_config.json."""
    backend = tokenizer(kind)
    backend.add_special_tokens(list(specials))
    backend.add_tokens([AddedToken(word, normalized=False) for word in words])
    built = model(family, backend.get_vocab_size(), **shape)
    ids = list(map(backend.token_to_id, stops))
    built.config.eos_token_id, built.generation_config.eos_token_id = ids[0], ids
    built.save_pretrained(folder)
    backend.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": stops[0]}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | (named or {})))
    (folder / "chat_template.jinja").write_text(template)
    return folder


def shake(folder):
    """Add noise to the biases and norms, whose first values would hide their loss."""
    import torch
    from safetensors.torch import load_file, save_file

    generator = torch.Generator().manual_seed(0)
    for shard in sorted(folder.glob("*.safetensors")):
        tensors = {name: one.clone() for name, one in load_file(shard).items()}
        for one in (one for one in tensors.values() if one.ndim == 1):
            one += 0.2 * torch.randn(len(one), generator=generator).to(one)
        save_file(tensors, shard, {"format": "pt"})
    return folder
