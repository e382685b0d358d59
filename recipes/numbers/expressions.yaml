# One to three operations, scored by four-choice continuation too.
# For ArithMark 2.0 itself, add --set evaluation.choices_file=FILE.
encodings: [digits, place_role]
backbone: {width: 96, layers: 3}
tasks: {names: [expression]}
training: {steps: 4000, problems_per_step: 64}
