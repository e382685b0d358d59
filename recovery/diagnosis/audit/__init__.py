"""What a swap is likely to cost, judged from the two tokenizers alone."""
