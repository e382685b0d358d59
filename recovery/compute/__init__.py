"""The machine: its device, the ranks of a launch, stop signals, memory and progress."""
