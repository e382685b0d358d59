# Expressions beside ordinary text: plain digits, reversed ones, and reversed ones with their ids.
# For text of your own, add --set text.path=FILE.
extends: expressions
encodings: [reversed, place_role, digits]
text: {dataset: DKYoon/SlimPajama-6B, share: 0.5}
