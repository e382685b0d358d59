# Seconds of training: the base learns the form of an answer, and gets a few right.
extends: demo
miniature: {steps: 150, step_tokens: 512, layers: 1, width: 32, heads: 2}
corpus: {held_out_bytes: 1000}
pretraining: {steps: 3, step_tokens: 600, sequence_length: 64}
problems: {digits: [1, 2], largest: 20}
probe: {items: 12, shots: 1}
posttraining: {budget_tokens: 6000, seeds: 1, checkpoints: 1, validation_items: 8}
sft: {learning_rates: [1e-3, 1e-2], problems_per_step: 8, shots: 1}
grpo: {learning_rates: [1e-3], problems_per_step: 4, group_size: 4, shots: 1}
compute: {processes: 1}
