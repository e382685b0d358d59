"""The shipped endpoints. Each module has its recipe section's name, and sets ENDPOINT."""
