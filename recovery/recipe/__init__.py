"""Recipes: the typed, frozen settings of a study or of a repair."""
