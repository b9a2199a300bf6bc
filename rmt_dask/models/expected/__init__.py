"""This folder computes the expected kernel Φ of an activation under Gaussian weights."""
