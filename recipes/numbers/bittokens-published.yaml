# The BitTokens paper's depth, width, magnitudes and tasks, with 30M problems a task and no text.
encodings: [digits, chunks, xval, fone, bittokens]
backbone: {width: 768, layers: 6, heads: 6}
tasks:
  names: [addition, subtraction, multiplication, division, min_max, interval, sorting]
  signs: true
training:
  steps: 51_270
  problems_per_step: 4096
  curriculum: true
  micro_batch_tokens: 64k
  precision: bf16
evaluation: {problems: 70k, validation_problems: 1400}
