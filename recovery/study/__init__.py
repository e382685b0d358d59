"""The stage graph and the run folder."""
