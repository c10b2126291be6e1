"""A place outside the compiled function that its code depends on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from malt.signature.objects import UNBOUND


@dataclass(frozen=True, eq=False)
class Source:
    """An entry of a dict, or an attribute of anything else."""

    holder: Any
    name: str

    def read(self) -> Any:
        if isinstance(self.holder, dict):
            return self.holder.get(self.name, UNBOUND)
        try:
            return getattr(self.holder, self.name)
        except ValueError:  # an empty cell
            return UNBOUND
