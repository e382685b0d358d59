"""Post-training under a token budget."""
