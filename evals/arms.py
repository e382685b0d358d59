"""The names of a study's two arms, in the order in which every pair of files is given."""

ARMS = ("subject", "comparator")
