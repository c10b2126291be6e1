"""Which modules' functions are converted when converted code calls them."""

from __future__ import annotations

import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Convert:
    module_prefix: str

    def matches(self, module_name: str) -> bool:
        return f"{module_name}.".startswith(f"{self.module_prefix}.")


class DoNotConvert(Convert):
    pass


CONVERSION_RULES: tuple[Convert, ...] = tuple(
    map(DoNotConvert, ("malt", "numpy", "pandas", "scipy", *sorted(sys.stdlib_module_names)))
)
"""The first that matches decides. A framework puts its own in front."""
