"""Hugging Face model folders, local or from the hub, handled without building a model."""
