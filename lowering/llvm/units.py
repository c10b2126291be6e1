"""Cuts a large module of LLVM IR into units, which are compiled on threads and cached one by one.

The cuts are at calls that LLVM would not inline. A function that is cut off is named after the hash
of all that it uses, and everything else in a unit is numbered afresh. So equal functions become
one, and a helper's unit stays the same when its caller changes.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence

from malt.lowering.mlir.emitter import KERNEL
from malt.runtime.native.layout import ENTRY

_LARGE_MODULE, _UNIT, _LARGE_FUNCTION = 400_000, 100_000, 25_000
"""In characters. LLVM takes about three seconds for a million."""
_KEPT = "@llvm.compiler.used"
_SYMBOL = r'@"[^"\n]*"|@[-\w.$]+'
_ENTITY = re.compile(
    rf"^(?:define [^@]*({_SYMBOL})(?s:.*?)\n}}|declare [^@]*({_SYMBOL}).*"
    rf"|({_SYMBOL}|!\d+) = (?!\w* ?global).*|attributes (#\d+) = .*|{_KEPT} = .*)$",
    re.MULTILINE,
)
_IGNORED = re.compile(r"^(;|source_filename|!llvm\.module\.flags).*", re.MULTILINE)
_REFERENCE = re.compile(rf'({_SYMBOL}|[#!]\d+)|"[^"\n]*"')
_IS_LOCAL = re.compile(r"define internal |\S+ = (?:private|internal) |[!]|attributes ")


def split(text: str) -> list[str]:
    """The units, from the largest. There is one if the module is small, or has shared state."""
    if len(text) < _LARGE_MODULE or _IGNORED.sub("", _ENTITY.sub("", text)).strip():
        return [text]
    module = _Module(text)
    units = [module.unit(group) for group in ([f"@{ENTRY}"], *module.groups())]
    return sorted(units, key=len, reverse=True) if len(units) > 1 else [text]


class _Module:
    """Its entities are functions, constants, groups of attributes and nodes of metadata."""

    def __init__(self, text: str) -> None:
        self._texts = {
            next(filter(None, found.groups()), _KEPT): found[0] for found in _ENTITY.finditer(text)
        }
        self._uses = {
            name: [each for each in dict.fromkeys(_REFERENCE.findall(own)) if each in self._texts]
            for name, own in self._texts.items()
        }
        self._exports: dict[str, str] = {}
        """The new name of each function that is cut off. It is empty until that is known."""
        self._exports = dict.fromkeys(filter(self._may_cut, self._texts), "")

    def _may_cut(self, name: str) -> bool:
        text = self._texts[name]
        if not text.startswith("define internal ") or name == f"@{KERNEL}":
            return False
        groups = re.findall(r"#\d+", text.partition("\n")[0])
        marks = " ".join(self._texts[each] for each in groups)
        is_apart = "noinline" in marks or len(text) > _LARGE_FUNCTION
        inner = [each for each in self._uses[name] if each != name]
        is_recursive = name in self._reached(inner)
        return is_apart and "alwaysinline" not in marks and not is_recursive

    def _reached(self, roots: Sequence[str]) -> list[str]:
        """In a steady order. Of any other function that is cut off, only the header counts."""
        found, seen = list(roots), set(roots)
        for position, name in enumerate(found):
            is_whole = position < len(roots) or name not in self._exports
            uses = self._uses[name] if is_whole else _REFERENCE.findall(self._header(name))
            new = [each for each in uses if each and each not in seen]
            seen.update(new)
            found += new
        return found

    def _header(self, name: str) -> str:
        return self._texts[name].partition(" {\n")[0]

    def _export(self, name: str) -> str:
        if not self._exports[name]:
            self._exports[name] = _stem(name)  # as it stands in its own hash
            digest = hashlib.sha256(self.unit([name]).encode()).hexdigest()
            self._exports[name] = f"{_stem(name)}.{digest[:20]}"
        return self._exports[name]

    def groups(self) -> Iterator[list[str]]:
        """The functions that are cut off, each once. A large one has a unit to itself."""
        group: list[str] = []
        size = 0
        for name in {self._export(each): each for each in self._exports}.values():
            if len(self._texts[name]) > _LARGE_FUNCTION:
                yield [name]
                continue
            group.append(name)
            if (size := size + len(self._texts[name])) > _UNIT:
                yield group
                group, size = [], 0
        if group:
            yield group

    def unit(self, roots: Sequence[str]) -> str:
        reached = self._reached([*roots, _KEPT] if _KEPT in self._texts else roots)
        names = {name: self._new_name(name, number) for number, name in enumerate(reached)}
        defined = {names[name] for name in roots}
        texts: dict[str, str] = {}
        for name in reached:
            text = self._texts[name]
            if name in roots:
                text = text.replace("define internal ", "define ", 1)
            elif names[name] in defined:  # it equals one of the roots
                continue
            elif name in self._exports:
                text = self._header(name).replace("define internal ", "declare ", 1)
            texts[names[name]] = _REFERENCE.sub(lambda x: names.get(x[1], x[0]), text)
        return "\n".join(texts.values()) + "\n"

    def _new_name(self, name: str, number: int) -> str:
        if name in self._exports:
            return self._export(name)
        if not _IS_LOCAL.match(self._texts[name]):
            return name
        return f"{_stem(name)}.{number}" if name[0] == "@" else f"{name[0]}{number}"


def _stem(name: str) -> str:
    return "@" + re.sub(r"[^A-Za-z_.]", "", name)
