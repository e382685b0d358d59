"""What a machine can do: its checks, its measured speeds, and estimates of memory and time."""
