"""Counts the instructions of `cortex_programs.py` on an emulated Cortex-M4, beside C's.

    python benchmarks/run_cortex.py

It needs the extra `aot`, whose Clang compiles the C at -O2, and `qemu-system-arm`.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

import measure
import numpy as np
import results
from cortex_programs import PROGRAMS

import malt

_SOURCES, _BOARD = Path(__file__).with_name("cortex"), results.ROOT / "examples/pendulum"
_CALLS = 20
_COMPILER = "-m ziglang cc -target thumb-freestanding-eabihf -mcpu=cortex_m4+vfp4d16sp -O2"
_EMULATOR = "qemu-system-arm -M mps2-an386 -nographic -semihosting -icount shift=0 -kernel image"


def constants(program: object, given: np.ndarray, result: np.ndarray) -> str:
    element = "float" if given.dtype.kind == "f" else "int8_t"
    lines = ["#include <stdint.h>", f"typedef {element} element;"]
    lines.append(f"enum {{ CALLS = {_CALLS}, RESULTS = {len(result)} }};")
    arrays = {**vars(program), **{f"{name}_t": x.T for name, x in vars(program).items()}}
    for name, array in {**arrays, "input": given}.items():
        lines.append(f"static const element {name}[] = {{{str(array.ravel().tolist())[1:-1]}}};")
    return "\n".join(lines)


def count(folder: Path, want: np.ndarray, *words: object) -> int:
    board = [f"-I{_BOARD}", f"-T{_BOARD / 'board.ld'}", _BOARD / "board.c", _SOURCES / "count.c"]
    output = ["-Wl,-e,reset", "-o", "image"]
    command = [sys.executable, *_COMPILER.split(), "-I.", *board, *words, *output]
    subprocess.run(list(map(str, command)), cwd=folder, check=True)
    printed = subprocess.check_output(
        _EMULATOR.split(), cwd=folder, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT
    )
    instructions, *got = map(int, printed.split())
    np.testing.assert_allclose(np.array(got) / 1e6, want, atol=1e-4, rtol=1e-4)
    return instructions


def main() -> None:
    measure.header("program", "malt", "C", "malt / C", "flash", "stack")
    for name, (cls, given) in PROGRAMS.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder, program = Path(temporary), cls()
            lowered = malt.compile(program.step).lower(given)
            built = lowered.build(folder / "built.o", "object", "thumbv7em-none-eabihf")
            want = [program.step(given) for _ in range(_CALLS)][-1]
            (folder / "constants.h").write_text(constants(program, given, want))
            flags = ["-DBUILT", *(["-DHAS_STATE"] if built.state else [])]
            row = {
                "malt": count(folder, want, *flags, built.path),
                "C": count(folder, want, _SOURCES / f"{name}.c"),
            }
        results.keep("cortex", name, row)
        ratio = f"{row['malt'] / row['C']:.2f}"
        measure.row(name, *map(str, row.values()), ratio, str(built.flash), str(built.stack))


if __name__ == "__main__":
    main()
