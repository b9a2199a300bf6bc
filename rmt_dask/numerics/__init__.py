"""Private: the mathematics, on plain NumPy arrays with samples in rows."""
