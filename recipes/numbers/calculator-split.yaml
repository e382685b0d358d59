# The calculator with its failing steps split further, and then GRPO.
extends: calculator
encoding: {grammar: split}
training: {steps: 5000}
grpo: {}
evaluation: {problems: 3000, validation_problems: 400}
