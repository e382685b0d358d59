name: smollm2-1.7b
note: SmolLM2-1.7B has the size of H51's model, but trains here with LoRA and on a
  tiny share of its tokens. The result says what happens to this model, and does not
  settle H51.
seed: 0
base: HuggingFaceTB/SmolLM2-1.7B
corpus:
  sources:
    polish:
      path: data/pl.jsonl
      dataset: epfml/FineWeb2-HQ
      config: pol_Latn
      revision: null
      share: 0.8
      language: null
      split: train
      generated: null
      text_field: text
      exclude: null
    english:
      path: data/en.jsonl
      dataset: DKYoon/SlimPajama-6B
      config: null
      revision: null
      share: 0.2
      language: null
      split: train
      generated: null
      text_field: text
      exclude: null
  held_out_bytes: 4000
  screen:
    path: data/gsm8k
    dataset: openai/gsm8k
    config: main
    revision: null
    splits:
    - train
    - test
    text_fields:
    - question
    - answer
problems:
  formats:
  - symbolic
  - english
  - polish
  digits:
  - 2
  - 3
  decimals:
  - 0
  - 1
  largest: null
  negative_share: 0.0
  list_length: 3
  file: null
  chat: false
probe:
  items: 236
  shots: 1
  fixed_shots: false
  completion_bytes: 28
posttraining:
  budget_tokens: 36000
  wordings: null
  lora:
    rank: 8
    alpha: 16.0
    train_embeddings: false
  validation_items: 48
  passage_bytes: 1000
  chats: null
  chat_share: 0.25
  methods:
  - sft
  - grpo
  seeds: 3
  checkpoints: 2
  checkpoint_seeds: 1
  checkpoint_items: 80
compute:
  precision: bf16
  engine: transformers
  vllm_memory_share: 0.3
  vllm_servers: []
  processes: null
  posttraining_processes: 1
  accelerate_config: zero2
  micro_batch_tokens: 512
  kernels: eager
  plain_paths: []
  gpu_paths: null
  activation_checkpointing: false
  checkpoint_minutes: 20.0
  keep_weights: all
  trackers: []
tokenizer: data/apt4
extension: null
miniature: null
arms:
  subject:
    checkpoint: null
  comparator:
    checkpoint: null
transplant:
  method: fvt
  byte_twins: mean
  seed: 0
  text: null
  donor: null
  anchors: 64
pretraining:
  warmup_share: 0.05
  weight_decay: 0.0
  table_epsilon: null
  trained_layers: null
  table_learning_rate: null
  untie: false
  steps: 64
  step_tokens: 512
  sequence_length: 256
  learning_rate: 0.0004
  lora:
    rank: 2
    alpha: 16.0
    train_embeddings: false
rescue:
  steps: 288
  math_share: 0.3
  sources:
    math:
      path: data/math.jsonl
      dataset: HuggingFaceTB/finemath
      config: finemath-4plus
      revision: null
      share: 0.5
      language: null
      split: train
      generated: null
      text_field: text
      exclude: null
    code:
      path: data/code.jsonl
      dataset: codeparrot/codeparrot-clean
      config: null
      revision: null
      share: 0.5
      language: null
      split: train
      generated: null
      text_field: text
      exclude: null
cures: {}
analysis:
  reference: 0.4706
  reference_ci:
  - 0.3571
  - 0.5871
  reference_tokens: 1000000000
  standard_items: 300
  bootstrap_draws: 10000
  bootstrap_seed: 0
variants: {}
distillation: null
frequencies: null
grpo:
  sweep: {}
  shortlist: null
  warmup_share: 0.05
  weight_decay: 0.0
  table_epsilon: null
  learning_rates:
  - 0.0004
  problems_per_step: 4
  shots: 1
  stem_share: 0.0
  wordings: training
  replay_share: 0.0
  group_size: 4
  temperature: 1.0
  spare_tokens: 0
  signal_groups: 0
  least_mixed: 0.0
  kl_weight: 0.0
rows: null
sft:
  sweep: {}
  shortlist: null
  warmup_share: 0.05
  weight_decay: 0.0
  table_epsilon: null
  learning_rates:
  - 0.0004
  problems_per_step: 16
  shots: 0
  stem_share: 0.0
  wordings: null
  replay_share: 0.0
text: null
benchmark: null
gsm8k: null
harness: null
exploratory: null
