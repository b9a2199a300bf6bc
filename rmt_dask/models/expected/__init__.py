"""The expected kernel Φ of an activation under Gaussian weights."""
