"""The special functions, on f64 tensors.

Each is reduced to smooth pieces, and each piece is a Chebyshev series that is fitted while compiling.
"""
