# H51's design on a real deficit, at a size for two CPU cores: SmolLM2-360M with APT4.
note: >-
  SmolLM2-360M is a quarter the size of H51's model, and trains here on a tiny share of its tokens.
  The result says what happens to this model, and does not settle H51.

base: HuggingFaceTB/SmolLM2-360M
tokenizer: speakleash/Bielik-1.5B-v3
corpus:
  held_out_bytes: 4k
  sources:
    polish: {dataset: epfml/FineWeb2-HQ, config: pol_Latn, share: 0.8}
    english:
      dataset: DKYoon/SlimPajama-6B
      share: 0.2
      exclude:
        meta.redpajama_set_name: [RedPajamaGithub, RedPajamaArXiv, RedPajamaStackExchange]
  screen:
    dataset: openai/gsm8k
# Of 2e-5 and 1e-4, the rate with the better mean of the arms on validation problems.
pretraining:
  steps: 32
  step_tokens: 1024
  sequence_length: 256
  learning_rate: 2e-5
problems:
  digits: [2, 3]
  decimals: [0]
  list_length: 3
probe:
  items: 500
  shots: 2
  completion_bytes: 20
posttraining:
  budget_tokens: 40k
  seeds: 3
  validation_items: 120
  # In a pilot, GRPO on other wordings did not carry over to the probe's.
  wordings: probe
sft: {learning_rates: 3e-5, problems_per_step: 16, shots: 1, stem_share: 0}
grpo:
  learning_rates: [1e-5, 2e-5]
  problems_per_step: 8
  group_size: 4
  shots: 1
  stem_share: 0
compute:
  micro_batch_tokens: 1024
