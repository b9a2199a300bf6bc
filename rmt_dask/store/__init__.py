"""Private: a labelled grid in Zarr. It knows no mathematics."""
