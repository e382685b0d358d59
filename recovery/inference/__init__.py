"""Language models for the probe."""
