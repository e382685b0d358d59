"""Pretraining text: sources mixed once into steps that every arm reads in its own tokens."""
