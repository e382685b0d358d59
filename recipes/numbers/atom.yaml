# Expressions beside ordinary text: reversed digits, without and with their place and role ids.
# For text of your own, add --set text.path=FILE.
extends: expressions
encodings: [reversed, place_role]
text: {dataset: DKYoon/SlimPajama-6B, share: 0.5}
