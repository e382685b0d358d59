"""Paired statistics with the item as the sampling unit. docs/statistics.md gives the rules."""
