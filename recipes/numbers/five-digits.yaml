# Place and role ids against plain digits.
encodings: [digits, place_role]
backbone: {width: 64, layers: 2}
tasks: {names: [addition], digits: [5]}
training: {steps: 1500, problems_per_step: 48}
