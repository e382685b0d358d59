"""The typed, frozen recipe."""
