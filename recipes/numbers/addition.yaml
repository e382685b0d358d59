# Every encoding on the same three-digit sums, at a size for a CPU.
encodings: [digits, chunks, place_role, abacus, xval, fone, bittokens]
encoding: {offsets: 4, unit: 500, places: [4, 0], replaces_vector: false}
backbone: {width: 64, layers: 2}
tasks: {names: [addition], digits: [3]}
training: {steps: 1000, problems_per_step: 128, learning_rate: 0.006}
