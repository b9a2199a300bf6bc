"""Choosing a model from the training data alone: how to validate, search, confirm and report."""
