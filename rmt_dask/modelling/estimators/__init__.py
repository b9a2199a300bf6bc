"""Private: scikit-learn estimators on the numerics that sweeps use."""
