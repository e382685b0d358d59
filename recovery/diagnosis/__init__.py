"""The commands that examine something outside a study: audit, diagnose, probe and doctor."""
