"""Giving a model another tokenizer.

`swap.transplant` is the way in, and `method.py` says how to add a method.
"""
