"""Training and test data for any (p, T). Every function here returns a ``Data``."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
