"""A model as a folder that needs no code of ours. `folder.export` is the way in."""
