"""The machines that a build can be for."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from malt.runtime import llvm
from malt.runtime.llvm import Target
from malt.standalone.processors import with_cpu


@dataclass(frozen=True)
class Platform:
    name: str
    """Empty for this machine. With an operating system, it is what Zig calls the target."""
    target: Target


def _cortex_m(architecture: str, cpu: str, is_hard: bool = False) -> Target:
    """Soft float leaves any FPU alone. Helium's floats are unused, as they flush subnormals."""
    abi, features, float_bits = ("eabihf", "-mve.fp", 32) if is_hard else ("eabi", "-fpregs", 0)
    if architecture in ("v7em", "v8m.main"):
        features += ",+dsp"
    if is_hard:
        features += ",-slowfpvfmx"  # or else LLVM never uses the fused multiply-add
    triple = f"thumb{architecture}-unknown-none-{abi}"
    return Target(triple, cpu, features, reloc="static", float_bits=float_bits)


def _riscv32(extensions: str) -> Target:
    """Floats are passed in the widest registers that the extensions bring, as GCC's are."""
    features = [f"+{letter}" for letter in extensions]
    features += [f"-{letter}" for letter in "fd" if letter not in extensions]
    widest = "d" if "d" in extensions else "f" if "f" in extensions else ""
    return Target(
        "riscv32-unknown-none-elf",
        "generic-rv32",
        ",".join(features),
        abi=f"ilp32{widest}",
        reloc="static",
        float_bits={"": 0, "f": 32, "d": 64}[widest],
    )


_CROSS = {
    "x86_64-linux-musl": Target("x86_64-unknown-linux-musl", "x86-64-v2", ""),
    "aarch64-linux-musl": Target("aarch64-unknown-linux-musl", "generic", ""),
    # Without NEON, which flushes subnormals to zero on 32-bit Arm.
    "arm-linux-musleabihf": Target("armv7-unknown-linux-musleabihf", "generic", "+vfp3d16,-neon"),
    "riscv64-linux-musl": Target(
        "riscv64-unknown-linux-musl", "generic-rv64", "+m,+a,+f,+d,+c", abi="lp64d"
    ),
    "wasm32-wasi": Target("wasm32-unknown-wasi", "generic", "+simd128", reloc="static"),
    "wasm32-freestanding": Target("wasm32-unknown-unknown", "generic", "+simd128", reloc="static"),
    "thumbv6m-none-eabi": _cortex_m("v6m", "cortex-m0plus"),
    "thumbv7m-none-eabi": _cortex_m("v7m", "cortex-m3"),
    "thumbv7em-none-eabi": _cortex_m("v7em", "cortex-m4"),
    "thumbv7em-none-eabihf": _cortex_m("v7em", "cortex-m4", is_hard=True),
    "thumbv8m.main-none-eabi": _cortex_m("v8m.main", "cortex-m33"),
    "thumbv8m.main-none-eabihf": _cortex_m("v8m.main", "cortex-m33", is_hard=True),
    **{
        f"riscv32i{extensions}-none-elf": _riscv32(extensions)
        for extensions in ("", "m", "mc", "mac", "mafc", "mafdc")
    },
}
NAMES = ("host", *_CROSS)
_OTHER_ARCHITECTURES = {
    "armv7": "arm",
    "armv7a": "arm",
    "riscv32": "riscv32imc",
    "riscv32gc": "riscv32imafdc",
}


def platform_of(name: str | None, cpu: str | None) -> Platform:
    host = llvm.host()
    if name is None or name == "host":
        portable = {"x86_64": "x86-64-v2"}.get(host.architecture, "generic")
        name, target = "", Target(host.triple, portable, "")
    elif (usual := _usual_spelling(name)) in _CROSS:
        name, target = usual, _CROSS[usual]
    else:
        raise ValueError(f"unknown target `{name}`: the targets are {', '.join(NAMES)}")
    if cpu == "native":
        if target.architecture != host.architecture:
            raise ValueError(f"the CPU `native` is this machine's, which is not a {name}")
        target = dataclasses.replace(target, cpu=host.cpu, features=host.features)
    elif cpu is not None and cpu != target.cpu:
        target = with_cpu(target, cpu, name or host.triple, _CROSS)
    return Platform(name, target)


def _usual_spelling(name: str) -> str:
    """The name here of a target that is spelled as by Clang, GCC, Rust or Zig."""
    architecture, _, system = name.partition("-")
    architecture = _OTHER_ARCHITECTURES.get(architecture, architecture)
    system = system.removeprefix("unknown-")
    if architecture.startswith("riscv32") and system in ("elf", "freestanding"):
        system = "none-elf"
    elif architecture == "wasm32" and system == "unknown":
        system = "freestanding"
    return f"{architecture}-{system}"
