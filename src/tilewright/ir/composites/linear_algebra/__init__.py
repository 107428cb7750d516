"""Factor and solve batches of matrices, which are the last two axes.

Each method is a loop whose turns work on whole matrices, so the graph does not grow with their size.
"""
