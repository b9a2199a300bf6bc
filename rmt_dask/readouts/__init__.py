"""Fits to given features or to a given kernel: ridge, margins and leaving out."""
