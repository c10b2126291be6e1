"""Classifies every kind of syntax node, and refuses what the passes cannot preserve."""

from __future__ import annotations

import ast

from malt.errors import CompileError, Location

REWRITTEN = frozenset(
    """AnnAssign Assert Assign AugAssign BinOp BoolOp Break Call Compare Continue DictComp For
    FormattedValue GeneratorExp Global If IfExp JoinedStr Lambda List ListComp Match MatchAs
    MatchClass MatchMapping MatchOr MatchSequence MatchSingleton MatchStar MatchValue Name
    NamedExpr Nonlocal Return SetComp Subscript Try TryStar UnaryOp While With Yield YieldFrom
    comprehension match_case withitem""".split()
)

HARMLESS = frozenset(
    """Add And Attribute BitAnd BitOr BitXor Constant Del Delete Dict Div Eq ExceptHandler Expr
    FloorDiv FunctionDef Gt GtE Import ImportFrom In Invert Is IsNot LShift Load Lt LtE MatMult
    Mod Mult Not NotEq NotIn Or ParamSpec Pass Pow RShift Raise Set Slice Starred Store Sub Tuple
    TypeVar TypeVarTuple UAdd USub alias arg arguments keyword""".split()
)

_ASYNC = ("asynchronous code", "move the numerical work into an ordinary function")
_TEMPLATE = ("a template string", "use an f-string")

REJECTED = {
    "AsyncFor": _ASYNC,
    "AsyncFunctionDef": _ASYNC,
    "AsyncWith": _ASYNC,
    "Await": _ASYNC,
    "ClassDef": ("a class statement inside a function", "define the class at module level"),
    "Interpolation": _TEMPLATE,
    "TemplateStr": _TEMPLATE,
    "TypeAlias": ("a type statement inside a function", "define the alias at module level"),
}


def check(definition: ast.AST, filename: str) -> None:
    """Raise `CompileError` at the first construct that cannot be rewritten."""
    line, statements = 0, {n.value for n in ast.walk(definition) if isinstance(n, ast.Expr)}
    for node in ast.walk(definition):
        kind, line = type(node).__name__, getattr(node, "lineno", line)
        if kind not in REWRITTEN and kind not in HARMLESS:
            what, hint = REJECTED.get(kind, (f"the syntax `{kind}`", "write it another way"))
            raise CompileError(f"{what} cannot be compiled", hint, Location(filename, line))
        if isinstance(node, ast.Yield | ast.YieldFrom) and node not in statements:
            raise CompileError(
                "a generator that uses the value of `yield` cannot be compiled",
                "make each `yield` a statement of its own",
                Location(filename, line),
            )
        if isinstance(node, ast.comprehension) and not _binds_only_names(node.target):
            raise CompileError(
                "this target of a comprehension cannot be compiled",
                "unpack into plain names, or write a `for` statement",
                Location(filename, node.target.lineno),
            )
        for statement in getattr(node, "finalbody", ()):
            if any(
                isinstance(n, ast.Return | ast.Break | ast.Continue) for n in ast.walk(statement)
            ):
                raise CompileError(
                    "a jump inside `finally` cannot be compiled",
                    "move it after the `try` statement",
                    Location(filename, statement.lineno),
                )


def _binds_only_names(target: ast.expr) -> bool:
    if isinstance(target, ast.Tuple | ast.List):
        return all(map(_binds_only_names, target.elts))
    return isinstance(target.value if isinstance(target, ast.Starred) else target, ast.Name)
