"""Tries each recorded function, picks those to decorate, and prints the table."""

from __future__ import annotations

import dataclasses
import json
import shlex
import sys
from collections.abc import Sequence

from malt.tools.checking.recording import Record
from malt.tools.checking.trial import Verdict, try_out

FINE, NOTHING_COMPILES, DIFFERS = 0, 1, 3
_WORTHWHILE = 1.2
_SMALLEST_SHARE = 0.02
"""Of the greatest saving, below which a function is not worth a decorator."""


def check(records: Sequence[Record], script: str, as_json: bool) -> int:
    """Gives the exit status."""
    verdicts: dict[Record, Verdict] = {}
    for number, record in enumerate(records, 1):
        print(f"[{number}/{len(records)}] {record.name}", file=sys.stderr, flush=True)
        verdicts[record] = try_out(record)
    fast = {
        r: v.speedup
        for r, v in verdicts.items()
        if v.same is not False and (v.speedup or 0) > _WORTHWHILE
    }
    savings = {  # a function that only compiled ones call is compiled with them
        record: sum(t for caller, t in record.seconds.items() if caller not in fast)
        * (1 - 1 / (speedup or 1))
        for record, speedup in fast.items()
    }
    for record, saving in savings.items():
        verdicts[record].decorate = saving > _SMALLEST_SHARE * max(savings.values())
    found = sorted(verdicts.values(), key=lambda verdict: -verdict.seconds)
    print(
        json.dumps({"functions": list(map(dataclasses.asdict, found))}, indent=1)
        if as_json
        else _text(found, script)
    )
    if any(verdict.same is False for verdict in found):
        return DIFFERS
    return FINE if any(verdict.compiles for verdict in found) else NOTHING_COMPILES


def _places(lines: list[str]) -> str:
    by_file: dict[str, list[int]] = {}
    for file, _, line in (each.rpartition(":") for each in lines):
        by_file.setdefault(file, []).append(int(line))
    return "; ".join(f"{file}:{', '.join(map(str, sorted(x)))}" for file, x in by_file.items())


def _text(verdicts: list[Verdict], script: str) -> str:
    rows = [("function", "calls", "time", "compiles", "same result", "speed-up")]
    for each in verdicts:
        same = {True: "yes", False: "NO", None: "-"}[each.same]
        speedup = "-" if each.speedup is None else f"{each.speedup:.1f}x"
        compiles = "yes" if each.compiles else "no" if each.calls else "-"
        rows.append(
            (each.function, str(each.calls), f"{each.seconds:.3f} s", compiles, same, speedup)
        )
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]
    for each in verdicts:
        if each.python_lines:
            lines += [
                "",
                f"{each.function} calls into the interpreter at {_places(each.python_lines)}",
            ]
        if each.problem and each.calls:
            lines += ["", ": ".join(filter(None, (each.function, each.place, each.problem)))]
            lines += [f"    {each.source}"] if each.source else []
            lines += [f"hint: {each.hint}"] if each.hint else []
    chosen = [each for each in verdicts if each.decorate]
    if not chosen:
        return "\n".join([*lines, "", "No function gains from @malt.compile as it stands."])
    names = ", ".join(f"{each.function} (line {each.line})" for each in chosen)
    flags = " ".join(f"--compile {each.function}" for each in chosen)
    return "\n".join(
        [
            *lines,
            "",
            f"Put @malt.compile on: {names}",
            f"To try that first: malt run {flags} {shlex.quote(script)}",
        ]
    )
