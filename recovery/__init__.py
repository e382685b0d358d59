"""Measure what a tokenizer swap costs in arithmetic, and how much post-training wins back."""
