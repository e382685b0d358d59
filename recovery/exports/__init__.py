"""A study's post-trained subject as a plain model folder. `writing.export` is the way in."""
