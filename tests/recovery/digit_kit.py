import json

from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers


def grouping(folder, pattern, eos="<|endoftext|>"):
    """A byte-level tokenizer with a token for whatever the pattern takes of numbers."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=True))
    letters = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    split = pre_tokenizers.Split(Regex(pattern), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, letters])
    trainer = trainers.BpeTrainer(
        special_tokens=[eos], initial_alphabet=letters.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([f"{n:03} {n:02} {n}" for n in range(1000)], trainer)
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": eos}))
    return folder
