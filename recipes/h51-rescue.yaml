# H51, with the rescue fraction measured too: two more runs of 1B tokens on the transplant.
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
