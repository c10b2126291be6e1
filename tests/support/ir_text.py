"""Reads a few lines of IR, for the tests of the verifier and of the passes.

The notation is that of `Lowered.jaxpr`, less `lambda`, `let` and the lists of captured variables:

    x:&f64[8] n:i64.
    s:f64 = for[body={ i:i64 t:f64.
        v:f64 = load x i
        u:f64 = add t v
      in (u) }] n 0.0
    exit[message=return] True s

An integer is an `i64`, and a number with a point an `f64`.
"""

import ast
import re
from dataclasses import dataclass

import numpy as np

from malt.ir import primitives
from malt.ir.dtypes import BY_NAME
from malt.ir.jax_api import Var, equation, region
from malt.ir.printing import show
from malt.ir.types import Handle, literal, scalar
from malt.passes.sequence import Settings, run_passes

_TOKEN = re.compile(r"\w+:&?\w+(?:\[[\d?,]*\])?|-?\d+\.\d+|-?\w+|\n|\S")
_OPERATIONS = {op.name: op for op in primitives.ALL}


@dataclass(frozen=True, repr=False)
class Message:
    label: str

    def __repr__(self):
        return self.label


def parse(text):
    return _Parser(text + "\nin () }").region()


def after(compiler_pass, text, **settings):
    """What a pass makes of this IR. The verifier checks both."""
    return run_passes([compiler_pass], parse(text), Settings(**settings))[-1].jaxpr


def assert_becomes(compiler_pass, before, expected, **settings):
    assert show(after(compiler_pass, before, **settings)) == show(parse(expected))


def assert_stays(compiler_pass, text, **settings):
    assert_becomes(compiler_pass, text, text, **settings)


def _type(text):
    name, _, sizes = text.lstrip("&").rstrip("]").partition("[")
    if not text.startswith("&"):
        return scalar(BY_NAME[name])
    shape = [None if size == "?" else int(size) for size in sizes.split(",") if size]
    return Handle.dense_of(BY_NAME[name], shape)


def _is_constant(token):
    return token in ("True", "False") or token.lstrip("-")[:1].isdigit()


class _Parser:
    def __init__(self, text):
        self._tokens = _TOKEN.findall(text)[::-1]
        self._variables = {}

    def _accept(self, token):
        return self._tokens[-1] == token and self._tokens.pop()

    def _skip_lines(self):
        while self._accept("\n"):
            pass

    def _expect(self, token):
        self._skip_lines()
        assert self._accept(token), f"expected `{token}` before `{self._tokens[-1]}`"

    def _binders(self):
        self._skip_lines()
        found = {}
        while ":" in self._tokens[-1]:
            name, _, kind = self._tokens.pop().partition(":")
            found[name] = Var(_type(kind))
        return found

    def _atom(self):
        if not _is_constant(token := self._tokens.pop()):
            return self._variables[token]
        value = ast.literal_eval(token)
        return literal(value, np.dtype(type(value)))

    def region(self):
        inputs, eqns, outputs = self._binders(), [], []
        self._variables |= inputs
        self._expect(".")
        self._skip_lines()
        while not self._accept("in"):
            eqns.append(self._equation())
            self._skip_lines()
        self._expect("(")
        while not self._accept(")"):
            outputs.append(self._atom())
            self._accept(",")
        self._expect("}")
        return region(list(inputs.values()), eqns, outputs)

    def _equation(self):
        results, params, operands = self._binders(), {}, []
        if results:
            self._expect("=")
        op = _OPERATIONS[self._tokens.pop()]
        if self._accept("["):
            while not self._accept("]"):
                self._skip_lines()
                name = self._tokens.pop()
                self._expect("=")
                params[name] = self._parameter(name)
        while self._tokens[-1] not in ("\n", "in"):
            operands.append(self._atom())
        self._variables |= results
        return equation(op, operands, list(results.values()), params, None)

    def _parameter(self, name):
        if self._accept("{"):
            return self.region()
        token = self._tokens.pop()
        if name == "message":
            return Message(token)
        return ast.literal_eval(token) if _is_constant(token) else token
