"""What all cures share: the interface of a step, its schedule and budget, and the chooser."""
