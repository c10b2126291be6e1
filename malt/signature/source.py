"""A place outside the compiled function that its code depends on."""

from __future__ import annotations

from dataclasses import dataclass

from malt.signature.objects import UNBOUND


@dataclass(frozen=True, eq=False)
class Source:
    """An entry of a dict, or an attribute of anything else."""

    holder: object
    name: str

    def read(self) -> object:
        if isinstance(self.holder, dict):
            return self.holder.get(self.name, UNBOUND)
        try:
            return getattr(self.holder, self.name)
        except ValueError:  # an empty cell
            return UNBOUND
