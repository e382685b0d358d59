# Seconds of training: the base learns the form of an answer, and gets a few right.
note: A miniature is no evidence on H51.
miniature: {steps: 150, step_tokens: 512, layers: 1, width: 32, heads: 2}
corpus:
  held_out_bytes: 1000
  sources:
    polish: {generated: polish, share: 0.8}
    english: {generated: english, share: 0.2}
pretraining: {steps: 3, step_tokens: 600, sequence_length: 64, learning_rate: 1e-3}
problems: {digits: [1, 2], largest: 20, decimals: [0], list_length: 3}
probe: {items: 12, shots: 1, completion_bytes: 24}
posttraining: {budget_tokens: 6000, seeds: 1, wordings: probe, checkpoints: 1, validation_items: 8}
sft: {learning_rates: [1e-3, 1e-2], problems_per_step: 8, shots: 1, stem_share: 0.05}
grpo: {learning_rates: [1e-3], problems_per_step: 4, group_size: 4, stem_share: 0, signal_groups: 0}
compute: {processes: 1, engine: transformers}
