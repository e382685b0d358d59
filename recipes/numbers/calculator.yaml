# The looped scratchpad calculator, at a size for a CPU.
encodings: [calculator]
encoding: {trace_positions: true}
backbone: {width: 96, layers: 2, heads: 4, loops: 2}
training: {steps: 6000, problems_per_step: 24}
evaluation: {problems: 2000}
