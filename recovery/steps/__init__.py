"""One module or folder for each shipped step. It sets STEP, and its name is the recipe section."""
