# Abacus against plain digits, on operands longer than any that they trained on.
encodings: [digits, abacus]
encoding: {offsets: 6}
backbone: {width: 64, layers: 1, loops: 3}
tasks: {names: [addition], digits: [1, 2, 3, 4, 5]}
training: {steps: 2500, problems_per_step: 48}
evaluation:
  tests:
    six digits: {digits: [6]}
    eight digits: {digits: [8]}
