"""Running a study or a repair, and looking after its folder: `run`, `plan`, `status`, `trim`.

A run is one study or one repair in a run folder. A job is one command that works on a run, and
several jobs may do so at once.
"""
