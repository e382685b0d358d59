# Products, in the setting in which BitTokens learns to add.
extends: bits
tasks: {names: [multiplication]}
evaluation:
  tests:
    8 bits: {names: [multiplication], bits: [8]}
