# Products of 8 bits are so few that a model learns them by heart, so it also trains on longer ones.
encodings: [bittokens]
backbone: {width: 128, layers: 4}
tasks: {names: [multiplication], bits: [6, 7, 8, 9, 10, 10, 10, 10, 10]}
training:
  steps: 3500
  problems_per_step: 768
  weight_decay: 0.1
  curriculum: true
  micro_batch_tokens: 2k
evaluation:
  tests:
    8 bits: {names: [multiplication], bits: [8]}
