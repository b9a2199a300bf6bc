"""Plots of results. Only ``methods`` is imported with the package, and it needs no matplotlib."""
