# The looped scratchpad calculator at a size for a CPU.
encodings: [calculator]
encoding: {trace_positions: true}
backbone: {width: 96, layers: 2, heads: 4, loops: 2}
training:
  steps: 4500
  problems_per_step: 20
  mix: {addition: 2, subtraction: 2, multiplication: 5, division: 7}
evaluation: {problems: 3000, validation_problems: 400}
