# The Abacus paper's looped shape: 20M sums of up to 20 digits, tested on up to 100.
encodings: [digits, abacus]
backbone: {width: 1024, layers: 8, heads: 16, loops: 2, progressive: true}
tasks:
  digits: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20]
training:
  steps: 20k
  problems_per_step: 1000
  learning_rate: 0.005
  micro_batch_tokens: 32k
  precision: bf16
evaluation:
  tests:
    40 digits: {digits: [40]}
    100 digits: {digits: [100]}
