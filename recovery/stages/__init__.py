"""The engine: fingerprints, output folders and locks. It knows no kind of stage."""
