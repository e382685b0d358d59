"""What a swap cost a model, and where."""
