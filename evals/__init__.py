"""The grader, the probe, result files, statistics and reports. Imports no torch."""
