"""A run folder's files: their one schema, their reader, and the record of the analysis."""
