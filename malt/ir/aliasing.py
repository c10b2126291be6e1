"""Which handles may share memory. This serves speed alone: when in doubt, they may."""

from __future__ import annotations

from collections.abc import Iterator

from malt.ir import primitives as p
from malt.ir.dtypes import INT
from malt.ir.jax_api import Jaxpr, JaxprEqn, Var
from malt.ir.types import as_var, handle_type, is_handle, scalar
from malt.ir.walk import equations, handle_of, has_answer, regions, state_of, written_by


class Aliasing:
    def __init__(self, jaxpr: Jaxpr, arguments_overlap: bool) -> None:
        self._jaxpr, self._arguments_overlap = jaxpr, arguments_overlap
        self._age: dict[Var, int] = dict.fromkeys(jaxpr.invars, 0)
        self._parent: dict[Var, Var] = {}
        self._new: set[Var] = set()
        self._sources: dict[Var, list[Var]] = {}
        """For a handle that comes out of a branch or a loop: the handles that it may be."""
        self._stashed: list[Var] = []
        self._stashes: list[tuple[Var, Var]] = []
        self._tables: dict[Var, Var] = {}
        self._repeating: set[Var] = set()
        self._unknown: set[Var] = set()
        """The results of calls and sends that may give any handle which is in a table."""
        self._made: dict[int, dict[int, Var]] = {}
        self._writes_items = False
        self._count = 0
        self._scan(jaxpr)
        self._ever_stashed = set(self.origins(self._stashed))

    def _define(self, variables: list[Var]) -> None:
        self._count += 1
        self._age.update(dict.fromkeys(variables, self._count))

    def _scan(self, jaxpr: Jaxpr) -> None:
        for eqn in jaxpr.eqns:
            op = eqn.primitive
            for inner in regions(eqn):
                self._define(inner.invars)
                self._scan(inner)
            self._define(eqn.outvars)
            if op is p.view:
                self._parent[eqn.outvars[0]] = self.base(handle_of(eqn))
                self._repeating.update(eqn.outvars if eqn.params.get("repeats") else ())
            elif op.storage is not None:
                self._new.update(eqn.outvars)
            elif op is p.stash:
                self._stashed.append(item := as_var(eqn.invars[1]))
                self._stashes.append((handle_of(eqn), item))
            elif op is p.fetch:
                self._tables[eqn.outvars[0]] = handle_of(eqn)
            elif op is p.call:
                self._scan_call(eqn)
            elif has_answer(eqn):  # the host is like a table
                self._stashed += filter(is_handle, eqn.invars)
                self._unknown.update(filter(is_handle, eqn.outvars))
            elif op is p.if_:
                then, otherwise = regions(eqn)
                for result, yes, no in zip(eqn.outvars, then.outvars, otherwise.outvars):
                    if is_handle(result):
                        self._sources[result] = [as_var(yes), as_var(no)]
            else:
                for start, parameter, update, result in state_of(eqn):
                    if is_handle(result):
                        sources = [as_var(start), as_var(update)]
                        self._sources[parameter] = self._sources[result] = sources

    def _scan_call(self, call: JaxprEqn) -> None:
        """A variable that no equation defines stands for each buffer that the callee makes."""
        callee, made = call.params["callee"], self._made.setdefault(id(call), {})

        def origin(number: int) -> Var:
            if number >= 0:
                return as_var(call.invars[number])
            if number not in made:
                self._define([made.setdefault(number, Var(scalar(INT)))])
                self._new.add(made[number])
            return made[number]

        handles = list(filter(is_handle, call.invars))
        for result, numbers in zip(call.outvars, callee.origins):
            if is_handle(result) and not callee.has_tables:
                self._sources[result] = [origin(number) for number in numbers]
            self._define([result])
        if callee.has_tables:  # it may stash anything in any table, and give anything from one
            self._unknown.update(filter(is_handle, call.outvars))
            self._stashed += [*handles, origin(-1)]
            self._stashes += [(rows, item) for rows in handles for item in self._stashed]
            self._writes_items |= bool(callee.writes)

    def made_by(self, eqns: list[JaxprEqn]) -> set[Var]:
        """What stands, among origins, for the buffers that the calls among these make."""
        return {var for eqn in eqns for var in self._made.get(id(eqn), {}).values()}

    def base(self, handle: Var) -> Var:
        """The handle that a view was taken from."""
        return self._parent.get(handle, handle)

    def may_alias(self, a: Var, b: Var) -> bool:
        pending, seen = [(a, b)], set()
        while pending:
            older, newer = sorted(map(self.base, pending.pop()), key=self._age.__getitem__)
            if older is newer:
                return True
            if (older, newer) in seen or newer in self._new:
                continue
            seen.add((older, newer))  # true by induction on the trips of a loop
            if newer not in self._sources:
                if self._age[newer] and older in self._new and older not in self._ever_stashed:
                    continue  # the newer one was fetched
                if self._age[newer] or self._arguments_overlap:
                    return True
            elif self._age[older] == self._age[newer]:  # side by side, as after `a, b = b, a`
                pending += zip(self._sources[older], self._sources[newer])
            else:
                pending += [(older, source) for source in self._sources[newer]]
        return False

    def may_overlap_itself(self, handle: Var) -> bool:
        """Whether two indices may name one element, as in an argument made by `as_strided`."""
        if handle in self._repeating:
            return True
        behind = self.arguments_behind([handle])
        return self._arguments_overlap and any(not handle_type(var).dense for var in behind)

    def origins(self, handles: list[Var]) -> Iterator[Var]:
        """The arguments and the new buffers that these handles may refer to."""
        pending, seen = list(handles), set()
        while pending:
            handle = self.base(pending.pop())
            if handle not in seen:
                seen.add(handle)
                if handle in self._new or self._age[handle] == 0:
                    yield handle
                else:
                    is_joined = handle in self._sources
                    pending += self._sources[handle] if is_joined else self._items_of(handle)

    def _items_of(self, fetched: Var) -> list[Var]:
        """What may have been stashed in the table that a handle comes from."""
        if fetched in self._unknown:
            return self._stashed
        table = self._tables[fetched]
        if table not in self._new:  # as an argument, it stands for what the caller put in it
            return [*self._stashed, table] if self._arguments_overlap else self._stashed
        return [item for rows, item in self._stashes if rows is table or rows not in self._new]

    def arguments_behind(self, handles: list[Var]) -> Iterator[Var]:
        return (var for var in self.origins(handles) if var not in self._new)

    def is_private(self, handle: Var) -> bool:
        """Whether only the handles in this function lead to its memory."""
        return all(
            var in self._new and var not in self._ever_stashed for var in self.origins([handle])
        )

    def written_arguments(self) -> set[Var]:
        targets = [handle for eqn in equations(self._jaxpr) for handle in written_by(eqn)]
        items = self._stashed if self._writes_items else []
        return set(self.arguments_behind(targets + items))

    def pairs_to_keep_apart(self) -> list[tuple[int, int]]:
        """The pairs of parameters, one of them written, that are taken not to overlap."""
        if self._arguments_overlap:
            return []
        written = self.written_arguments()
        arrays = [(n, var) for n, var in enumerate(self._jaxpr.invars) if is_handle(var)]
        pairs = [(m, n) for m, a in arrays for n, b in arrays if m < n and {a, b} & written]
        return pairs + [
            (n, n) for n, var in arrays if var in written and not handle_type(var).dense
        ]
