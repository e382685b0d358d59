"""The grader, the probe, result files, statistics and reports. None of them imports torch."""
