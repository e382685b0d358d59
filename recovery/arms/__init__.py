"""Building the arms: transplant and matched pretraining."""
