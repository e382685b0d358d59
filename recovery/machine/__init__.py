"""What a machine can do: its checks, its measured speeds, and estimates of memory and time.

checks.py holds the one table of checks, which `doctor` and a run's preflight both go through.
"""
