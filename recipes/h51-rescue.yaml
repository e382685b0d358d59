# H51, with recovery pretraining measured too: 1B more tokens for each arm, with and without math.
extends: h51

rescue:
  # 1,000,341,504 Qwen tokens each.
  steps: 1908
  math_share: 0.3
  # How the 30% divides between math and code is our choice.
  sources:
    math:
      dataset: HuggingFaceTB/finemath
      config: finemath-4plus
      share: 0.5
    code:
      dataset: codeparrot/codeparrot-clean
      text_field: content
      share: 0.5
