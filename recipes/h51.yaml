# H51: Qwen2.5-1.5B with the Polish tokenizer APT4. docs/h51.md is the runbook.
base: Qwen/Qwen2.5-1.5B
# A gated repository; only its tokenizer is read.
tokenizer: speakleash/Bielik-1.5B-v3

corpus:
  sources:
    polish:
      dataset: epfml/FineWeb2-HQ
      config: pol_Latn
      share: 0.8
    english:
      dataset: DKYoon/SlimPajama-6B
      share: 0.2
      # The study has no math or code slice.
      exclude:
        meta.redpajama_set_name: [RedPajamaGithub, RedPajamaArXiv, RedPajamaStackExchange]
  screen:
    dataset: openai/gsm8k

# 500,170,752 Qwen tokens. The rate and the sequence length are our choice.
pretraining:
  steps: 954
  step_tokens: 524_288
  sequence_length: 2048
  learning_rate: 2e-5
  weight_decay: 0.1

# The first 300 items are the standard probe, which the report gives too.
probe:
  items: 3000

posttraining:
  budget_tokens: 5M
  seeds: 5
  checkpoints: 2
  validation_items: 600

sft:
  learning_rates: [3e-6, 1e-5, 3e-5]
  problems_per_step: 32
  shots: 1

grpo:
  learning_rates: [1e-6, 3e-6, 1e-5]
  problems_per_step: 8
  sweep:
    shots: [1, 2]
    group_size: [4, 8]
  shortlist: {budget_share: 0.1, trials: 2}
  signal_groups: 512
  least_mixed: 0.1

compute:
  precision: bf16
  keep_weights: needed
