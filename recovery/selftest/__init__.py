"""Trying a study's paths on this machine, on models with random weights."""
