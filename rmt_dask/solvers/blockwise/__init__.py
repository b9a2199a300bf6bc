"""Solvers that sum a Gram matrix over blocks of features that no worker could hold at once."""
