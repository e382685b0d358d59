"""Many sequences in one unpadded row, with common beginnings computed once.

A plain batch pads its sequences to one length, and computes a shared prompt once for each of them.
Here a `TokenTree` holds each beginning once, and hands out its new tokens as a `Packing`: one row,
with a record of what each token may see. Only attention needs that record, since every other layer
treats tokens one by one. A `Reader` keeps the keys and values between passes, and so can decode.
"""
