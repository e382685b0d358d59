"""What all training shares: loading a model, the loops that update it, and saving it.

An *update* is one step of the optimiser, and takes one or more *passes* on each rank. TRL, recipe
keys and stored metrics call an update a step. A model's *tables* are its embeddings and its head.
"""
