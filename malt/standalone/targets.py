"""The machines that a build can be for."""

from __future__ import annotations

import dataclasses
import re
import subprocess
import sys
from dataclasses import dataclass

from malt.runtime import llvm
from malt.runtime.llvm import Target


@dataclass(frozen=True)
class Platform:
    name: str
    """As Zig calls it; or empty for this machine."""
    target: Target


_CROSS = {
    "x86_64-linux-musl": Target("x86_64-unknown-linux-musl", "x86-64-v2", ""),
    "aarch64-linux-musl": Target("aarch64-unknown-linux-musl", "generic", ""),
    "riscv64-linux-musl": Target(
        "riscv64-unknown-linux-musl", "generic-rv64", "+m,+a,+f,+d,+c", abi="lp64d"
    ),
    "wasm32-wasi": Target("wasm32-unknown-wasi", "generic", "+simd128", reloc="static"),
    "thumbv7em-none-eabihf": Target(
        "thumbv7em-unknown-none-eabihf", "cortex-m4", "", reloc="static"
    ),
}
NAMES = ("host", *_CROSS)
_X86_SIGNS = {"+avx": "ymm", "+avx512f": "zmm", "+fma": "vfmadd"}


def platform_of(name: str | None, cpu: str | None) -> Platform:
    host = llvm.host()
    if name in (None, "host"):
        portable = {"x86_64": "x86-64-v2"}.get(host.triple.partition("-")[0], "generic")
        name, target = "", Target(host.triple, portable, "")
    elif name in _CROSS:
        target = _CROSS[name]
    else:
        raise ValueError(f"unknown target `{name}`: the targets are {', '.join(NAMES)}")
    if cpu == "native":
        if target.triple.partition("-")[0] != host.triple.partition("-")[0]:
            raise ValueError(f"the CPU `native` is this machine's, which is not a {name}")
        target = dataclasses.replace(target, cpu=host.cpu, features=host.features)
    elif cpu is not None:
        target = _with_cpu(target, cpu)
    return Platform(name, target)


def _with_cpu(target: Target, cpu: str) -> Target:
    """LLVM aborts on some names that it does not know, so another process tries this one first."""
    trial = subprocess.run(
        [sys.executable, "-P", llvm.__file__, target.triple, cpu, target.features, target.abi],
        capture_output=True,
        text=True,
    )
    if trial.returncode or trial.stderr or not re.fullmatch(r"[\w.-]+", cpu):
        raise ValueError(f"LLVM has no CPU `{cpu}` for {target.triple}, such as `{target.cpu}`")
    found = [feature for feature, sign in _X86_SIGNS.items() if sign in trial.stdout]
    if "+avx512f" in found:
        found.append("+avx")
    features = ",".join(found) if target.triple.startswith("x86_64") else target.features
    return dataclasses.replace(target, cpu=cpu, features=features)
