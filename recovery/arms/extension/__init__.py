"""Extending a model's own tokenizer. `extend.extend` is the way in."""
