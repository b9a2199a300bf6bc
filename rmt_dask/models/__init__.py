"""This folder defines what is studied: activations, weights, kernels, losses and metrics."""
