# The demo, with the rival cure beside SFT and GRPO. In the demo's folder it reuses every stage.
extends: demo

exploratory:
  methods: [scratchpad, place_role, xval, fone, bittokens]
  learning_rate: 2e-3
  problems_per_step: 16
  shots: 2
