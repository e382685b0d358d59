# Real weights at a size for a laptop: SmolLM2-135M with APT4.
note: >-
  SmolLM2-135M is a tenth the size of H51's model, and trains here on a tiny share of its tokens.
  The result says what happens to this model, and does not settle H51.

base: HuggingFaceTB/SmolLM2-135M
# A gated repository; only its tokenizer is read.
tokenizer: speakleash/Bielik-1.5B-v3

corpus:
  held_out_bytes: 4k
  sources:
    polish:
      dataset: epfml/FineWeb2-HQ
      config: pol_Latn
      share: 0.8
    english:
      dataset: DKYoon/SlimPajama-6B
      share: 0.2
      exclude:
        meta.redpajama_set_name: [RedPajamaGithub, RedPajamaArXiv, RedPajamaStackExchange]
  screen:
    dataset: openai/gsm8k

pretraining:
  steps: 64
  step_tokens: 1024
  sequence_length: 256
  learning_rate: 1e-4

# The hardest of three ranges on which the base got 30% of the validation problems right.
problems:
  digits: [1, 2]
  decimals: [0]
  list_length: 3

probe:
  items: 200
  shots: 2
  completion_bytes: 20

posttraining:
  budget_tokens: 20k
  seeds: 3
  validation_items: 60

sft:
  learning_rates: [1e-5, 3e-5, 1e-4]
  problems_per_step: 8
  shots: 1
  stem_share: 0.1

grpo:
  learning_rates: [3e-6, 1e-5, 3e-5]
  problems_per_step: 4
  shots: 1
  stem_share: 0

compute:
  micro_batch_tokens: 1024
