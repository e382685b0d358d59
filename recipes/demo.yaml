# The whole study in miniature, with nothing downloaded.
note: >-
  This is a miniature: a 0.2M-parameter model and two small tokenizers, trained on generated text.
  The training and the result are real, but they are no evidence on H51.

miniature:
  steps: 2400
  step_tokens: 1024

corpus:
  held_out_bytes: 10k
  sources:
    polish: {generated: polish, share: 0.8}
    english: {generated: english, share: 0.2}

pretraining:
  steps: 30
  step_tokens: 2048
  sequence_length: 128
  learning_rate: 7e-4

# Recovery pretraining, the rival cure: both arms go on, with and without 30% arithmetic.
rescue:
  steps: 60
  sources:
    math: {generated: worksheets, share: 1}

problems:
  digits: [2]
  decimals: [0]
  list_length: 3

probe:
  items: 300
  shots: 2
  completion_bytes: 24

posttraining:
  budget_tokens: 250k
  # A model this small cannot read a wording that it has never seen.
  wordings: probe
  checkpoints: 2

sft:
  learning_rates: [1e-3]
  problems_per_step: 32
  shots: 2
  stem_share: 0.05

grpo:
  learning_rates: [3e-4]
  problems_per_step: 16
  shots: 0
  stem_share: 0

compute:
  engine: transformers
  processes: 1
  micro_batch_tokens: 1536
