"""Tokenizers as bytes, with exactly the ids of their tokenizer.json."""
