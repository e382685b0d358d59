"""Scoring models outside a study: one alone, or one before and after its swap."""
