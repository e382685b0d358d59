# H51 with enough items and seeds. docs/h51.md is the runbook.
extends: h51

# Both methods pass their tests 82% of the time at a true share of 0.9 (`recovery power`).
probe:
  items: 4500

posttraining:
  seeds: 8
