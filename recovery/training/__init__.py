"""What pretraining, SFT and GRPO share."""
