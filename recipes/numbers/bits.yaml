# The smallest setting that we found in which BitTokens learns to add.
encodings: [bittokens]
backbone: {width: 128, layers: 3}
tasks: {names: [addition], bits: [4, 5, 6, 7, 8, 8, 8, 8]}
training: {steps: 3500, problems_per_step: 192}
evaluation:
  tests:
    8 bits: {bits: [8]}
