"""This folder fits given features or a given kernel, and leaves samples out of the fits."""
