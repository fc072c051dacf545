"""Tables, plots and the HTML page. Matplotlib loads only when `plot` is used."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["plot"])
