"""Running a study or a repair, and looking after its folder: `run`, `plan`, `status`, `trim`."""
