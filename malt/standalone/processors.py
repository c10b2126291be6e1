"""Asks LLVM what a CPU can do, and refuses one that does not fit its target.

LLVM keeps no list that could be read. It describes a CPU at the top of the assembly that it writes
for it, so a small function is compiled on trial.
"""

from __future__ import annotations

import functools
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace

from malt.runtime import llvm
from malt.runtime.llvm import Target

_X86_SIGNS = {"+avx": "ymm", "+avx512f": "zmm", "+fma": "vfmadd"}

_TAG_ARCH, _TAG_PROFILE, _TAG_DSP = 6, 7, 46
"""Among the build attributes of Arm's ABI."""
_ARM_ARCHITECTURES = {
    (10, "A"): "Armv7-A",
    (10, "M"): "Armv7-M",
    (10, "R"): "Armv7-R",
    (11, "M"): "Armv6-M",
    (12, "M"): "Armv6-M",
    (13, "M"): "Armv7E-M",
    (14, "A"): "Armv8-A",
    (15, "R"): "Armv8-R",
    (16, "M"): "Armv8-M Baseline",
    (17, "M"): "Armv8-M Mainline",
    (21, "M"): "Armv8.1-M Mainline",
    (22, "A"): "Armv9-A",
}
_ARM_FITS = {
    # A target's own architecture, and then the later ones that are built for in the same way.
    "armv7": ("Armv7-A", "Armv8-A", "Armv9-A"),
    "thumbv6m": ("Armv6-M", "Armv8-M Baseline"),
    "thumbv7m": ("Armv7-M",),
    "thumbv7em": ("Armv7E-M", "Armv8-M Mainline", "Armv8.1-M Mainline"),
    "thumbv8m.main": ("Armv8-M Mainline", "Armv8.1-M Mainline"),
}


def with_cpu(target: Target, cpu: str, name: str, others: Mapping[str, Target]) -> Target:
    """The target of this name, for a CPU. An error suggests those of the `others` that fit."""
    assembly = _trial(target.triple, cpu) if re.fullmatch(r"[\w.-]+", cpu) else None
    if assembly is None:
        raise ValueError(f"LLVM has no CPU `{cpu}` for {name}, such as `{target.cpu}`")
    if cause := _misfit(target, assembly):
        fitting = [
            each
            for each, other in others.items()
            if _family(other) == _family(target) and not _misfit(other, assembly)
        ]
        hint = f"\nhint: it fits {', '.join(fitting)}" if fitting else ""
        raise ValueError(f"the CPU `{cpu}` does not fit the target {name}: {cause}{hint}")
    if target.architecture == "x86_64":
        found = [feature for feature, sign in _X86_SIGNS.items() if sign in assembly]
        if "+avx512f" in found:
            found.append("+avx")
        target = replace(target, features=",".join(found))
    elif _family(target) == "arm" and target.float_bits:
        target = replace(target, float_bits=64 if ".f64" in assembly else 32)
    return replace(target, cpu=cpu)


@functools.cache
def _trial(triple: str, cpu: str) -> str | None:
    """LLVM aborts on some names that it does not know, so another process tries this one."""
    trial = subprocess.run(
        [sys.executable, "-P", llvm.__file__, triple, cpu], capture_output=True, text=True
    )
    return None if trial.returncode or trial.stderr else trial.stdout


def _family(target: Target) -> str:
    return "arm" if target.architecture in _ARM_FITS else target.architecture


def _misfit(target: Target, assembly: str) -> str | None:
    """Why the CPU that this assembly is for cannot be the target's."""
    if _family(target) == "arm":
        return _arm_misfit(target, assembly)
    if target.architecture.startswith("riscv"):
        return _riscv_misfit(target, assembly)
    return None


def _arm_misfit(target: Target, assembly: str) -> str | None:
    found = re.findall(r"\.eabi_attribute\s+(\d+), (\d+)", assembly)
    attributes = {int(tag): int(value) for tag, value in found}
    architecture = _ARM_ARCHITECTURES.get(
        (attributes[_TAG_ARCH], chr(attributes.get(_TAG_PROFILE, 0)))
    )
    fits = _ARM_FITS[target.architecture]
    if architecture not in fits:
        return f"its architecture is {architecture or 'an older one'}, not {fits[0]}"
    if target.has("dsp") and architecture != "Armv7E-M" and not attributes.get(_TAG_DSP):
        return "it lacks the DSP extension"
    if target.float_bits and ".fpu" not in assembly:
        return "it has no FPU, and the target passes floats in an FPU's registers"
    return None


def _riscv_misfit(target: Target, assembly: str) -> str | None:
    """The assembly names the instruction set, as in `rv32i2p1_m2p0_c2p0_zicsr2p0`."""
    [named] = re.findall(r'\.attribute\s+5, "rv\d\d(\w+)"', assembly)
    has = set(re.findall(r"(?:^|_)([a-z])\d", named))
    if has == {"i"}:  # such as `rocket-rv32`, which is a model of timings for any extensions
        return None
    needs = ["i", *filter(target.has, "mafdc")]
    lacking = [letter.upper() for letter in needs if letter not in has]
    if "F" in lacking:
        return "it has no FPU, and the target passes floats in an FPU's registers"
    return f"it lacks the extension {' and '.join(lacking)}" if lacking else None
