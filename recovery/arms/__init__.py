"""Building a study's two arms: the extension, the transplant, pretraining and the miniature."""
