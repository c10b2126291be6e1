"""Lets traced code use JAX. Importing this registers the rules for JAX's primitives.

malt's trace is JAX's current trace, so every primitive that JAX binds arrives at `rules` and is
written in terms of malt's own loops. Nothing reaches XLA.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
