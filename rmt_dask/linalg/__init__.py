"""Factorisations and large products, on plain arrays."""
