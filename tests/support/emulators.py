"""Links C with a build for a small target, without a C library, and runs it on an emulated CPU.

The C defines `int run(void)`, and writes through `output(bytes, length)`.
"""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from binaries import ZIG, require

START = Path(__file__).with_name("start.c")
PENDULUM = Path(__file__).parents[2] / "examples/pendulum"

# Zig takes some seconds to build the compiler's runtime for each of these, so the targets that
# share a calling convention share the simplest one.
SOFT_ARM = "-target thumb-freestanding-eabi -mcpu=cortex_m0plus"
HARD_ARM = "-target thumb-freestanding-eabihf -mcpu=cortex_m4+vfp4d16sp"
SOFT_RISCV = "-target riscv32-freestanding -mcpu=generic_rv32+m+c"
HARD_RISCV = "-target riscv32-freestanding -mcpu=generic_rv32+m+a+f+c"
WASM = "-target wasm32-freestanding -Wl,--no-entry"


@dataclass(frozen=True)
class Machine:
    target: str
    zig_flags: str
    emulator: str
    cpu: str | None = None
    flash: str = "0x00000000"
    ram: str = "0x20000000"

    def run(self, folder, *files):
        """What the program in these files writes."""
        tool, *options = self.emulator.split()
        require("ziglang", tool)
        if tool == "qemu-system-arm":
            script = (PENDULUM / "board.ld").read_text()
            script = script.replace("0x00000000", self.flash).replace("0x20000000", self.ram)
            (folder / "board.ld").write_text(script)
            files = (*files, "-DON_A_BOARD", "-Wl,-e,reset", "-Tboard.ld", PENDULUM / "board.c")
            options += ["-display", "none", "-chardev", "stdio,id=out"]
            options += ["-semihosting-config", "enable=on,chardev=out", "-kernel"]
        flags = [*self.zig_flags.split(), "-Os", "-ffreestanding", "-o", "image"]
        subprocess.run([*ZIG, "cc", *flags, START, *files], cwd=folder, check=True)
        if tool == "wasmtime":
            return _run_module(folder / "image")
        command = [tool, *options, folder / "image"]
        return subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=120)


def _run_module(path):
    import wasmtime

    def write(start, length):
        written.extend(exports["memory"].read(store, start, start + length))

    store, written = wasmtime.Store(), bytearray()
    kind = wasmtime.FuncType([wasmtime.ValType.i32()] * 2, [])
    module = wasmtime.Module.from_file(store.engine, path)
    exports = wasmtime.Instance(store, module, [wasmtime.Func(store, kind, write)]).exports(store)
    assert exports["start"](store) == 0
    return bytes(written)


_BOARD = "qemu-system-arm -M"
MACHINES = {
    "m0plus": Machine(
        "thumbv6m-none-eabi", SOFT_ARM, f"{_BOARD} microbit -global nrf51-soc.sram-size=65536"
    ),
    "m3": Machine("thumbv7m-none-eabi", SOFT_ARM, f"{_BOARD} mps2-an385"),
    "m7": Machine("thumbv7em-none-eabihf", HARD_ARM, f"{_BOARD} mps2-an500", cpu="cortex-m7"),
    "m33": Machine(
        "thumbv8m.main-none-eabihf",
        HARD_ARM,
        f"{_BOARD} mps2-an505",
        flash="0x10000000",
        ram="0x38000000",
    ),
    "rv32imc": Machine("riscv32imc-none-elf", SOFT_RISCV, "qemu-riscv32 -cpu lowrisc-ibex"),
    "rv32imafc": Machine("riscv32imafc-none-elf", HARD_RISCV, "qemu-riscv32 -cpu sifive-e34"),
    "wasm": Machine("wasm32-freestanding", WASM, "wasmtime"),
    "arm-linux": Machine("arm-linux-musleabihf", HARD_ARM, "qemu-arm -cpu cortex-a7"),
}
