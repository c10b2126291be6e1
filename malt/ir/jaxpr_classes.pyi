"""JAX's classes of jaxprs, with the types that their fields have in malt's IR."""

from collections.abc import Sequence
from typing import Any

from malt.errors import Location
from malt.ir.operations import Op
from malt.ir.types import Aval

class Var:
    aval: Aval
    def __init__(self, aval: Aval) -> None: ...

class Literal:
    aval: Aval
    val: Any  # a NumPy scalar of the literal's dtype
    def __init__(self, val: object, aval: Aval) -> None: ...

class _Origin:
    location: Location | None

class JaxprEqn:
    primitive: Op
    invars: list[Var | Literal]
    outvars: list[Var]
    params: dict[str, Any]  # as the operation declares them
    source_info: _Origin
    def __init__(self, *fields: object) -> None: ...
    def replace(self, *, invars: Sequence[Var]) -> JaxprEqn: ...

class Jaxpr:
    invars: list[Var]
    eqns: list[JaxprEqn]
    outvars: list[Var | Literal]
    def __init__(self, *fields: object) -> None: ...
