"""Solvers that know their matrix only by its products."""
