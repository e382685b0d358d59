"""Giving a model another tokenizer. `swap.transplant` is the way in."""
