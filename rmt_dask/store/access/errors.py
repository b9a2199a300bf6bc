"""What can go wrong with a store."""


class StoreError(ValueError):
    """The store cannot be used as asked."""


class LeaseLost(StoreError):
    """Another writer has taken the store over, so this one must change nothing more."""
