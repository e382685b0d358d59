# The rival cure without erasing what the arms know, each method at the best of three rates.
extends: demo-numbers

exploratory:
  graft: beside
  learning_rates: [1e-4, 3e-4, 1e-3]
  shortlist: {budget_share: 0.25, trials: 1}
  problems_per_step: 32
