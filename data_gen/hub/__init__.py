"""The Hugging Face hub. Models and data sets share its retries and its messages."""
