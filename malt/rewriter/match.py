"""Turns `match` into a chain of `if` statements whose tests bind names with a walrus."""

from __future__ import annotations

import copy

import gast

from malt.rewriter.nodes import Pass, assign, constant, generated, joined, load, store

_Captures = list[tuple[str, gast.expr]]
"""The names that a pattern binds, each with its value."""


class Match(Pass):
    def visit_Match(self, node: gast.Match) -> list[gast.stmt]:
        self.generic_visit(node)
        subject = self.names.fresh("subject")
        chain: list[gast.stmt] = []
        for case in reversed(node.cases):
            captures: _Captures = []
            tests = self._tests(case.pattern, load(subject), captures)
            if case.guard:
                tests += [*self._bindings(captures), case.guard]
                body = case.body
            else:
                body = [*(assign(name, value) for name, value in captures), *case.body]
            if tests:
                branch = gast.If(joined(gast.And(), tests), body, chain)
                body = [gast.copy_location(branch, case.pattern)]
            chain = body
        return [assign(subject, node.subject), *chain]

    def _bindings(self, captures: _Captures) -> list[gast.expr]:
        return [
            self.operator("matched", gast.NamedExpr(store(name), value)) for name, value in captures
        ]

    def _tests(
        self, pattern: gast.pattern, value: gast.expr, captures: _Captures
    ) -> list[gast.expr]:
        """The conditions under which `value` matches. Its captures are added to `captures`."""
        value = copy.deepcopy(value)
        if isinstance(pattern, gast.MatchValue):
            return [gast.Compare(value, [gast.Eq()], [pattern.value])]
        if isinstance(pattern, gast.MatchSingleton):
            return [gast.Compare(value, [gast.Is()], [constant(pattern.value)])]
        if isinstance(pattern, gast.MatchAs | gast.MatchStar):
            inner = getattr(pattern, "pattern", None)
            tests = self._tests(inner, value, captures) if inner else []
            if pattern.name:
                captures.append((pattern.name, value))
            return tests
        if isinstance(pattern, gast.MatchOr):
            return [joined(gast.Or(), [self._alternative(p, value) for p in pattern.patterns])]
        test, parts = self._destructure(pattern, value, captures)
        return [test, *(t for part, item in parts for t in self._tests(part, item, captures))]

    def _alternative(self, pattern: gast.pattern, value: gast.expr) -> gast.expr:
        captures: _Captures = []
        tests = self._tests(pattern, value, captures) + self._bindings(captures)
        return joined(gast.And(), tests or [constant(True)])

    def _destructure(
        self, pattern: gast.pattern, value: gast.expr, captures: _Captures
    ) -> tuple[gast.expr, list[tuple[gast.pattern, gast.expr]]]:
        """The test of the value's outer shape, and each sub-pattern with the part it matches."""

        def item(key: gast.expr) -> gast.expr:
            return gast.Subscript(value, key, gast.Load())

        parts: list[tuple[gast.pattern, gast.expr]] = []
        if isinstance(pattern, gast.MatchSequence):
            count, starred = len(pattern.patterns), False
            for position, part in enumerate(pattern.patterns):
                if isinstance(part, gast.MatchStar):
                    starred, after = True, constant(position + 1 - count or None)
                    rest = item(gast.Slice(constant(position), after, None))
                    parts.append((part, gast.List([gast.Starred(rest, gast.Load())], gast.Load())))
                else:
                    parts.append((part, item(constant(position - count if starred else position))))
            length = constant(count - 1 if starred else count)
            return self.operator("is_sequence", value, length, constant(starred)), parts
        if isinstance(pattern, gast.MatchMapping):
            keys = generated(gast.Tuple(copy.deepcopy(pattern.keys), gast.Load()))
            if pattern.rest:
                captures.append((pattern.rest, self.operator("without_keys", value, keys)))
            parts = [(part, item(key)) for key, part in zip(pattern.keys, pattern.patterns)]
            return self.operator("has_keys", value, keys), parts
        assert isinstance(pattern, gast.MatchClass)
        fields = [constant(f) for f in [*range(len(pattern.patterns)), *pattern.kwd_attrs]]
        parts = [
            (part, self.operator("field", value, pattern.cls, field))
            for part, field in zip([*pattern.patterns, *pattern.kwd_patterns], fields)
        ]
        return self.operator("has_fields", value, pattern.cls, *fields), parts
