"""Finds the syntax tree of a function, and proves that it is the code that Python is running."""

from __future__ import annotations
import __future__

import ast
import bisect
import copy
import dis
import functools
import linecache
import warnings
import weakref
from types import CodeType
from typing import Any

from malt.errors import CompileError, Location
from malt.rewriter import typed
from malt.rewriter.outputs import nested_code

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

# How a call or a jump is encoded depends on the rest of the file, which a notebook compiles
# one statement at a time.
_ENCODING_DETAILS = {"PUSH_NULL", "EXTENDED_ARG", "NOP"}

carried: dict[str, str] = {}
"""The text of files on other machines, which came with pickled functions."""
displaced: weakref.WeakSet[CodeType] = weakref.WeakSet()
"""Code that was found on other lines than its own, in a file edited since it was imported."""


def with_its_file(code: CodeType) -> CodeType:
    """Code that came pickled may have lost its file's name."""
    if carried and code.co_filename not in carried and not linecache.getlines(code.co_filename):
        for filename, text in reversed(carried.items()):
            if _match(code, text):
                return code.replace(co_filename=filename)
    return code


def find_definition(code: CodeType, namespace: dict[str, object]) -> Definition:
    """Return the definition that `code` was compiled from. The tree is shared: do not edit it."""
    location = Location(code.co_filename, code.co_firstlineno, code.co_name)
    if code.co_filename in carried and (definition := _match(code, carried[code.co_filename])):
        return definition
    had_source, moved = False, None
    for reread in (False, True):
        if reread:
            linecache.checkcache(code.co_filename)
        text = "".join(linecache.getlines(code.co_filename, namespace))
        had_source |= bool(text)
        if text and (definition := _match(code, text, on_its_lines=True)):
            return definition
        moved = moved or (_match(code, text) if text else None)
    if moved:  # the file has been edited since, but not this function
        displaced.add(code)
        return moved
    for text in typed.texts(code.co_filename):
        if definition := _match(code, text):
            lines_above = code.co_firstlineno - _first_line(definition)
            return ast.increment_lineno(copy.deepcopy(definition), lines_above)
    if had_source and code.co_filename != "<string>":  # which may hold the text of `python -c`
        raise CompileError(
            f"the file has changed since `{code.co_name}` was imported",
            "reload the module or restart Python",
            location,
        )
    raise CompileError(
        f"the source code of `{code.co_name}` is not available",
        "define it in a file or a notebook cell; or, if it neither branches nor loops on its "
        "arguments, compile it with autograph=False",
        location,
    )


def _match(code: CodeType, text: str, on_its_lines: bool = False) -> Definition | None:
    flags = code.co_flags & __future__.annotations.compiler_flag
    for level in range(3):  # bytecode may have been shipped without assertions or docstrings
        definitions, compiled = _parse(text, flags, level)
        candidates = [each for each in compiled if each.co_name == code.co_name]
        candidates.sort(key=lambda each: abs(each.co_firstlineno - code.co_firstlineno))
        for each in candidates:
            if _same_code(code, each) and not (on_its_lines and _lines(code) != _lines(each)):
                return _definition_of(each, definitions)
    return None


def _lines(code: CodeType) -> set[int | None]:
    return {line for each in nested_code(code) for _, _, line in each.co_lines()}


@functools.lru_cache(maxsize=64)
def _parse(text: str, flags: int, level: int) -> tuple[list[Definition], list[CodeType]]:
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warned when it first read this
            tree = ast.parse(text.removeprefix("\ufeff"))
            module = compile(tree, "<source>", "exec", flags, dont_inherit=True, optimize=level)
    except (SyntaxError, ValueError):
        return [], []
    tree = _Debugging(is_on=not level).visit(tree)
    definitions = [node for node in ast.walk(tree) if isinstance(node, Definition)]
    return definitions, list(nested_code(module))


class _Debugging(ast.NodeTransformer):
    """Settles assertions and `__debug__` as they were for the code, whatever Python's flags are."""

    def __init__(self, is_on: bool) -> None:
        self._is_on = is_on

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return self.generic_visit(node) if self._is_on else ast.copy_location(ast.Pass(), node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return (
            ast.copy_location(ast.Constant(self._is_on), node) if node.id == "__debug__" else node
        )


def _definition_of(code: CodeType, definitions: list[Definition]) -> Definition | None:
    found = [
        node
        for node in definitions
        if getattr(node, "name", "<lambda>") == code.co_name
        and _first_line(node) == code.co_firstlineno
    ]
    if len(found) > 1:  # lambdas on one line: take the innermost that spans every instruction
        found = [node for node in reversed(found) if _spans(node, code)]
    return found[0] if found else None


def _first_line(node: Definition) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])


def _spans(node: Any, code: CodeType) -> bool:
    start = (node.body.lineno, node.body.col_offset)
    end = (node.body.end_lineno, node.body.end_col_offset)
    return all(
        start <= (line, column) and (end_line, end_column) <= end
        for line, end_line, column, end_column in code.co_positions()
        if column or end_column
    )


def _same_code(running: CodeType, read: CodeType) -> bool:
    if any(name.startswith("@py") for code in nested_code(running) for name in code.co_names):
        # pytest has rewritten the assertions, which only adds names and constants.
        return _vocabulary(read) <= _vocabulary(running) | {"AssertionError"}
    return _fingerprint(running) == _fingerprint(read)


def _vocabulary(code: CodeType) -> set[object]:
    words: set[object] = set()
    for each in nested_code(code):
        words.update(each.co_names, each.co_varnames)
        words.update(value for value in each.co_consts if isinstance(value, float))
    return words


def _fingerprint(code: CodeType) -> list[object]:
    instructions = [
        each for each in dis.get_instructions(code) if each.opname not in _ENCODING_DETAILS
    ]
    offsets = [each.offset for each in instructions]
    result: list[object] = [code.co_varnames, code.co_argcount, code.co_kwonlyargcount]
    for each in instructions:
        operand = each.argval
        if isinstance(operand, CodeType):
            operand = _fingerprint(operand)
        elif each.opcode in dis.hasjrel:
            operand = bisect.bisect_left(offsets, operand)
        elif not isinstance(operand, frozenset):
            operand = repr(operand)
        result.append((each.opname.replace("LOAD_METHOD", "LOAD_ATTR"), operand))
    return result
