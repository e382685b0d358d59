# The demo, with the number encodings beside SFT and GRPO, each at the best of three rates.
# In the demo's folder it reuses every stage.
extends: demo

exploratory:
  methods: [scratchpad, place_role, xval, fone, bittokens]
  learning_rates: [1e-4, 3e-4, 1e-3]
  shortlist: {budget_share: 0.25, trials: 1}
  problems_per_step: 32
  shots: 2
