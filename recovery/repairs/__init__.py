"""Repairing a swapped model without a recipe. `command.repair` is the way in."""
