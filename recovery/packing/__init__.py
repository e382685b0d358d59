"""Many sequences in one unpadded row, with common beginnings computed once."""
