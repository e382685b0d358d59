"""Other ways to represent numbers, and the looped calculator. The core never imports this."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
