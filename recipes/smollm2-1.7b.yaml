# Post-training against recovery pretraining, on a model of H51's size.
note: >-
  SmolLM2-1.7B has the size of H51's model, but trains here with LoRA and on a tiny share of its
  tokens. The result says what happens to this model, and does not settle H51.

base: HuggingFaceTB/SmolLM2-1.7B
# A gated repository; only its tokenizer is read.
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

pretraining:
  steps: 64
  step_tokens: 512
  sequence_length: 256
  learning_rate: 4e-4
  # Small, so that the arms can travel with the results.
  lora: {rank: 2, alpha: 16}

# Four times the post-training budget, in the base's tokens.
rescue:
  steps: 288
  math_share: 0.3
  sources:
    math: {dataset: HuggingFaceTB/finemath, config: finemath-4plus, share: 0.5}
    code: {dataset: codeparrot/codeparrot-clean, text_field: content, share: 0.5}

problems:
  digits: [2, 3]
  decimals: [0, 1]
  list_length: 3

probe:
  # `power` asks for 235 items, from a pilot on validation problems.
  items: 236
  shots: 1
  completion_bytes: 28

posttraining:
  budget_tokens: 36k
  seeds: 3
  lora: {rank: 8, alpha: 16}
  checkpoints: 2
  checkpoint_seeds: 1
  checkpoint_items: 80
  validation_items: 48

sft: {learning_rates: 4e-4, problems_per_step: 16, shots: 0, stem_share: 0}

grpo:
  learning_rates: 4e-4
  problems_per_step: 4
  group_size: 4
  stem_share: 0
  # In the pilot, a third of the groups were mixed and both arms gained from these wordings alone.
  wordings: training
  signal_groups: 0

compute:
  precision: bf16
  engine: transformers
  micro_batch_tokens: 512
