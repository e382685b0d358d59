# Sums of numbers from 1e-14 to 1e15 with up to 17 digits, as in the BitTokens paper.
encodings: [xval, bittokens]
encoding: {replaces_vector: false}
backbone: {width: 128, layers: 2}
tasks: {names: [addition], signs: true}
training: {steps: 1500, problems_per_step: 64, learning_rate: 0.006}
