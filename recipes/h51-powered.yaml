# H51 with enough items and seeds, and with GRPO set up to learn. docs/h51.md is the runbook.
extends: h51

# Both methods pass their tests 82% of the time at a true share of 0.9 (`recovery power`).
probe:
  items: 4500

posttraining:
  seeds: 8
  # On SmolLM2-360M, GRPO on other wordings than the probe's did not carry over to the probe's.
  wordings: both

sft:
  shots: 1

grpo:
  # Four shots take 80% of the tokens, and with none a base model seldom answers.
  shots: 1
  sweep:
    shots: [1, 2]
    group_size: [4, 8]
  shortlist: {budget_share: 0.1, trials: 2}
  spare_tokens: 0
  rollout_limit: own
  rollout_end: probe
  signal_groups: 512
  least_mixed: 0.1

compute:
  rounding: stochastic
  keep_weights: needed
