"""Running a model that does not train: answering the probe, and sampling rollouts."""
