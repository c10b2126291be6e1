"""Runs the passes over a function, and compiles the result back into a code object."""

from __future__ import annotations

import ast
import copy
import inspect
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import CellType, CodeType, FunctionType
from typing import Any

import gast

from malt.errors import CompileError, Location
from malt.limits import deep_stack, too_deep
from malt.rewriter import attributes, nodes, source, syntax
from malt.rewriter.calls import Calls
from malt.rewriter.classes import Classes
from malt.rewriter.comprehensions import Comprehensions
from malt.rewriter.containers import Containers, Views
from malt.rewriter.control_flow import ControlFlow
from malt.rewriter.generators import Generators
from malt.rewriter.jumps import Jumps
from malt.rewriter.liveness import Liveness
from malt.rewriter.logic import Logic
from malt.rewriter.match import Match
from malt.rewriter.normalise import Normalise
from malt.rewriter.operators import Operators
from malt.rewriter.outputs import is_rewritten, note_output
from malt.rewriter.residues import Residues
from malt.rewriter.scopes import Definitions, Scopes
from malt.rewriter.stores import Stores
from malt.rewriter.strings import Strings
from malt.rewriter.unbound import Unbound

PASSES = (
    Classes,
    Normalise,
    Match,
    Residues,
    Generators,
    Jumps,
    Stores,
    Liveness,
    Unbound,
    Comprehensions,
    ControlFlow,
    Logic,
    Strings,
    Containers,
    Calls,
    Definitions,
    Scopes,
)


@dataclass(frozen=True)
class Rewritten:
    """A function after rewriting."""

    tree: gast.FunctionDef
    code: CodeType
    operators: str
    """The free variable through which the code reaches the operators."""

    @property
    def source(self) -> str:
        return ast.unparse(ast.fix_missing_locations(gast.gast_to_ast(self.tree))) + "\n"

    def instantiate(
        self, namespace: dict[str, object], operators: Operators, cell: Callable[[str], CellType]
    ) -> FunctionType:
        """Make a function with these globals, and the cell that `cell` gives each free name."""
        closure = tuple(
            operators.cell if name == self.operators else cell(name)
            for name in self.code.co_freevars
        )
        return FunctionType(self.code, namespace, closure=closure)


_cache: weakref.WeakKeyDictionary[CodeType, dict[tuple[str, bool, bool], Rewritten]] = (
    weakref.WeakKeyDictionary()
)


def rewrite(function: FunctionType, watches_views: bool = False, gates: bool = False) -> Rewritten:
    """Rewrite a function. Raises `CompileError` if it has no source or cannot be rewritten.

    With `watches_views`, every subscript and `.T` goes through an operator. With `gates`, the
    owner of every attribute does.
    """
    code = function.__code__
    versions = _cache.setdefault(code, {})
    if (
        key := (code.co_filename, watches_views, gates)
    ) not in versions:  # two files' code can be equal
        named = source.with_its_file(code)
        versions[key] = _rewrite_if_shallow(named, function.__globals__, watches_views, gates)
    return versions[key]


@deep_stack()
def _rewrite_if_shallow(
    code: CodeType, namespace: dict[str, object], views: bool, gates: bool
) -> Rewritten:
    try:
        return _rewrite(code, namespace, views, gates)
    except RecursionError:
        raise too_deep(Location(code.co_filename, code.co_firstlineno, code.co_name)) from None
    except CompileError as error:  # the passes know only the line
        error.location = error.location and replace(error.location, filename=code.co_filename)
        raise


def _rewrite(
    code: CodeType, namespace: dict[str, object], watches_views: bool, gates: bool
) -> Rewritten:
    definition = copy.copy(source.find_definition(code, namespace))
    # The function object already holds what its decorators and defaults evaluated to.
    if not isinstance(definition, ast.Lambda):
        definition.decorator_list = []
    syntax.check(definition, code.co_filename)
    tree = gast.ast_to_gast(definition)
    if isinstance(tree, gast.Lambda):
        returned = gast.copy_location(gast.Return(tree.body), tree.body)
        tree = gast.copy_location(nodes.function("lambda_", tree.args, [returned]), tree)
    names = nodes.Names(tree, code.co_freevars)
    signature = copy.deepcopy(tree.args)
    tree.args.defaults, tree.args.kw_defaults = [], [None] * len(tree.args.kwonlyargs)
    for rewriting in (*PASSES, Views) if watches_views else PASSES:
        tree = rewriting(names).visit(tree)
        nodes.fill_positions(tree)
    tree.args.defaults, tree.args.kw_defaults = signature.defaults, signature.kw_defaults
    result = gast.gast_to_ast(tree)
    final = attributes.gated(result, names.operators) if gates else result
    return Rewritten(tree, code_of(final, code, names.operators, names.made), names.operators)


def code_of(tree: ast.FunctionDef, original: CodeType, operators: str, made: set[str]) -> CodeType:
    """`made` has the names of the functions in the tree that are not the user's."""
    compiled = _compile(tree, original, operators)
    compiled = _named_after(compiled, original.co_name, original.co_qualname, made)
    note_output(compiled)
    return compiled


def _compile(tree: ast.FunctionDef, original: CodeType, operators: str) -> CodeType:
    """Compile `tree` in the surroundings of the original: its free variables and its class."""
    free = [operators, *(name for name in original.co_freevars if name != "__class__")]
    scopes = original.co_qualname.split(".")
    classes = [a for a, b in zip(scopes, scopes[1:]) if "<" not in a and b != "<locals>"]
    module: Any = ast.parse(
        f"def outer({', '.join(free)}):\n class {classes[-1] if classes else '_'}: pass"
    )
    # A class body mangles private names as the original's did, and hides the function's own
    # name from it, so that a recursive call still goes through the global.
    holder = module.body[0].body[0]
    holder.body = [tree]
    if holder.name not in free:
        module.body[0].body.insert(0, ast.Global([holder.name]))
    compiled = compile(
        ast.fix_missing_locations(module), original.co_filename, "exec", dont_inherit=True
    )
    for _ in ("outer", "class", "function"):
        compiled = [each for each in compiled.co_consts if isinstance(each, CodeType)][-1]
    return compiled


def _named_after(code: CodeType, name: str, qualified: str, generated: set[str]) -> CodeType:
    """Give the user's definitions their own qualified names back.

    A generated function keeps its own, and gets the short name of the user's around it, for
    tracebacks.
    """
    is_function = code.co_flags & inspect.CO_OPTIMIZED
    prefix = f"{qualified}.<locals>." if is_function else f"{qualified}."

    def renamed(constant: object) -> object:
        if not isinstance(constant, CodeType):  # a class's body holds its own qualified name
            is_name = not is_function and type(constant) is str and constant == code.co_qualname
            return qualified if is_name else constant
        if constant.co_name in generated:
            inner = _named_after(constant, name, qualified, generated)
            return inner.replace(co_qualname=constant.co_qualname)
        return _named_after(constant, constant.co_name, prefix + constant.co_name, generated)

    constants = tuple(map(renamed, code.co_consts))
    return code.replace(co_name=name, co_qualname=qualified, co_consts=constants)


def converted(function: types.FunctionType, operators: Operators) -> types.FunctionType:
    """The rewritten function, which shares the original's globals and closure."""
    if is_rewritten(function.__code__):
        return function
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    rewritten = rewrite(function, getattr(operators, "watches_views", False))
    result = rewritten.instantiate(function.__globals__, operators, cells.__getitem__)
    result.__defaults__, result.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return result
