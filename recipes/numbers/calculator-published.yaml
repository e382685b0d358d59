# The published shape: 1,596,160 parameters. Its optimiser and compute were not published.
encodings: [calculator]
encoding: {grammar: plain}
backbone: {width: 256, layers: 2, heads: 8, loops: 8}
training:
  steps: 12000
  problems_per_step: 256
  learning_rate: 0.005
  micro_batch_tokens: 32k
  precision: bf16
grpo: {steps: 200, problems_per_step: 64}
evaluation: {problems: 3000, validation_problems: 1000}
