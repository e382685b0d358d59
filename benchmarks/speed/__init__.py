"""Our probe and training beside the stock tools.

A *side* is a function without arguments that does a piece of work with one tool, and returns a
`Measurement`. The sides of one comparison do the same work, and the *peers* are all but ours.
"""
