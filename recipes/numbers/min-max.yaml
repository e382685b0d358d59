# The least or greatest of some numbers that spread over six decades.
encodings: [bittokens]
encoding: {replaces_vector: false}
backbone: {width: 128, layers: 2}
tasks: {names: [min_max], decades: [-2, 4], significant_digits: 3, signs: true, longest_list: 3}
training: {steps: 2000, problems_per_step: 64, learning_rate: 0.006}
