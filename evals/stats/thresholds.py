"""The limits that both the analysis and the planning of a study apply. It imports nothing."""

# Under this many seeds, a result speaks of its runs and not of the method.
FEWEST_SEEDS = 3
# One seed says nothing of how seeds vary, so no test against the reference holds its level.
FEWEST_TESTED_SEEDS = 2
# Under this share of groups with mixed rewards, GRPO has too little to learn from.
LEAST_MIXED_GROUPS = 0.05
