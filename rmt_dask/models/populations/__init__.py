"""This folder has laws of the data, as the theory averaged over data takes them."""
