"""How a GPU kernel gets what changes from call to call, so that one graph of launches serves all sizes.

Its `status` points to a block of int64 in device memory: the status, the number of workgroups that have work
(or 0 for all), and a word for each binding and each size. A kernel that reads the block adds those words to
its arguments. So a caller passes either zeros and a full block, or the arguments and a block of zeros.
"""

WORKGROUPS_WORD = 1
FIRST_ARGUMENT_WORD = 2
READS_BLOCK = b"// This kernel reads its block."
"""In its PTX. Kernels of fixed sizes do not, nor do those in a file of version 1."""
