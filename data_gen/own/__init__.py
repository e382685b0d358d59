"""The user's own problems, from the file that `problems.file` names."""
