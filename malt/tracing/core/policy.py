"""Decides what a trace treats as fixed, from what earlier traces of the function have met."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from malt.delivery.workshop import Role, Workshop
from malt.errors import Location
from malt.signature import objects
from malt.signature.assumptions import Leaf, LeafName
from malt.signature.structure import Columns

if TYPE_CHECKING:
    from malt.ir.types import Aval

_LONGEST_SETTING, _MOST_SETTINGS = 32, 4
_SHORT_AXIS = 64
"""Up to this, a size is more often part of the method than of the data."""


@dataclass
class Policy:
    dynamic: bool | None
    raised_flags: frozenset[str] = frozenset()
    """The floating-point errors for which the caller has told NumPy to raise."""
    notes_types: bool = False
    """Whether to describe what the loops carry, for the user to read."""
    pinned: set[Hashable] = field(default_factory=set)
    """Scalars, and (leaf, axis) pairs, that the code needs as Python values."""
    unrolled: set[Hashable] = field(default_factory=set)
    in_memory: set[Hashable] = field(default_factory=set)
    """The lines whose dicts, sets and deques hold what only run time decides."""
    unrolls_short_loops: bool = False
    """Whether every short loop is unrolled rather than have a list that grows in it move."""
    fixes_all_text: bool = False
    """Whether the code has turned out to need its strings as constants."""
    columns: Columns = Columns.LARGE
    pulled: set[Hashable] = field(default_factory=set)
    """The places whose iterators are advanced one item at a time."""
    outlined: dict[Hashable, bool] = field(default_factory=dict)
    """The code that becomes functions of the IR, each with whether it calls itself."""
    inlined: set[Hashable] = field(default_factory=set)
    """The code that has turned out not to work as such."""
    memoised: dict[Hashable, object] = field(default_factory=dict)
    """The cached code that needs a table at run time, with its function if that is from outside."""
    harmless_caches: set[Hashable] = field(default_factory=set)
    """The cached functions that the interpreter calls, and that have no effects."""
    on_heap: set[Hashable] | None = field(default_factory=set)
    """The keys of the objects that are not to be copied; None if that has failed."""
    differentiated: set[Hashable] = field(default_factory=set)
    """The keys of the objects on the heap in which a differentiated function stores floats."""
    ledger_types: dict[Aval, None] = field(default_factory=dict)
    """The types of those floats and arrays."""
    calls_python: bool = False
    """Whether a trace has called into the interpreter, so that loops may be compiled apart."""
    asking: dict[Hashable, bool] = field(default_factory=dict)
    """The loops that have the interpreter do what compiled code could, if it knew the types; each
    with whether it is too large to peel."""
    copies_data: bool = True
    """If not, no loop is lent either, as that would copy the caller's containers after all."""
    hides_insides: bool = False
    """Whether the interpreter may replace the arrays inside the objects of other libraries."""
    interpreted: dict[Hashable, tuple[str, str]] = field(default_factory=dict)
    """The calls that malt's own code for a function has refused, with the cause and the hint."""
    hosted: set[Hashable] = field(default_factory=set)
    """The keys of the objects that live in the interpreter."""
    assigned: set[tuple[type, str]] = field(default_factory=set)
    """The attributes of classes that the code assigns."""
    flushed: set[Hashable] = field(default_factory=set)
    """The slots of the caller's objects that may be assigned before the call ends."""
    lasting: dict[tuple[int, Hashable], list[tuple[object, ...]]] = field(default_factory=dict)
    """The slots outside that a build assigns, each with the forms of its values."""
    written: set[LeafName] = field(default_factory=set)
    """The arrays outside that a build writes to."""
    stores_state: bool = False
    """Off until those are known, so that every write in the trace is the program's own."""
    sealed: dict[Hashable, int] | None = field(default_factory=dict)
    """The functions that JAX transforms as one primitive, each with how often it differentiates
    them; None if that has failed."""
    deferred: set[Hashable] = field(default_factory=set)
    """Those of them that JAX runs again later, when the arrays around them may have changed."""
    hides_bookkeeping: bool = False
    """Whether a JAX library has changed its own objects in a branch or a loop."""
    keeps_trees: bool = False
    """Whether containers of JAX values must keep their identity where paths meet."""
    opens_long_axes: bool | None = None
    """True once compiling has turned out to be slow, and False if that has then failed."""
    has_fixed_long_axis: bool = False
    role: Role = Role()
    workshop: Workshop = field(default_factory=Workshop)
    origin: Location | None = None
    """Where the compiled function is defined."""
    _first: dict[Hashable, object] = field(default_factory=dict)
    _texts: dict[LeafName, set[str]] = field(default_factory=dict)
    _varying: set[Hashable] = field(default_factory=set)

    def fixes_axis(self, leaf: LeafName, axis: int, shape: tuple[int, ...]) -> bool:
        if (leaf, axis) in self.pinned or self.dynamic is False:
            return True
        is_steady = not self.dynamic and self.is_steady((leaf, axis, len(shape)), shape[axis])
        if is_steady and shape[axis] > _SHORT_AXIS:
            self.has_fixed_long_axis = True
            return not self.opens_long_axes
        return is_steady

    def fixes_number(self, leaf: LeafName, value: object, captured: bool) -> bool:
        """An argument is a run-time value. A global is a constant until it is seen to change."""
        return leaf in self.pinned or (captured and self.is_steady(leaf, value))

    def fixes_text(self, leaf: LeafName, value: str, captured: bool) -> bool:
        """A string is taken for a setting, unless it is long or has had many values."""
        if leaf in self.pinned or self.fixes_all_text:
            return True
        (seen := self._texts.setdefault(leaf, set())).add(value)
        if len(value) > _LONGEST_SETTING:
            return captured and len(seen) == 1
        return len(seen) <= _MOST_SETTINGS

    def recall(self, leaves: Iterable[Leaf]) -> None:
        """Learn from a stored version what tracing it would have taught."""
        for leaf in leaves:
            if leaf.structure[0] == "text" and not leaf.is_passed:
                self._texts.setdefault(leaf.name, set()).add(str(leaf.value))
            elif leaf.structure[0] == "number":
                self.is_steady(leaf.name, leaf.value)
            for axis, size in enumerate(leaf.shape):
                self.is_steady((leaf.name, axis, len(leaf.shape)), size)

    def let_vary(self, leaves: set[LeafName]) -> bool:
        """Gives whether that is new for one of them."""
        is_new = not self._varying.issuperset(leaves)
        self._varying |= leaves
        return is_new

    def is_steady(self, key: Hashable, value: object) -> bool:
        """Whether every value so far for this key has been the same."""
        if not objects.identical(self._first.setdefault(key, value), value):
            self._varying.add(key)
        return key not in self._varying
