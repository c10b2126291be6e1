"""Seeds random generators, whose state is at an address. The last argument keeps that alive."""

from __future__ import annotations

import ctypes
import random
from typing import Any

import numpy as np

from malt.signature import generators
from malt.signature.generators import BITGEN_WORDS, LEGACY_WORDS, TWISTER_BYTES


def start_pcg(address: int, seed: Any, _: object) -> None:
    """Seed NumPy's default bit generator, and move it to memory that compiled code owns."""
    bit_generator = np.random.PCG64(seed)
    bitgen = generators.bitgen_of(bit_generator)
    wrapper = address + 8 * BITGEN_WORDS
    state = (wrapper + 16 + 15) & -16
    ctypes.memmove(state, int(generators.words_at(int(bitgen[0]), 1)[0]), 32)
    generators.words_at(address, BITGEN_WORDS + 2)[:] = [wrapper, *bitgen[1:], state, 0]


def start_twister(address: int, seed: Any, _: object) -> None:
    legacy, state = np.random.RandomState(seed), address + 8 * LEGACY_WORDS
    bitgen = generators.words_of(legacy)[:BITGEN_WORDS]
    ctypes.memmove(state, int(bitgen[0]), TWISTER_BYTES)
    generators.words_at(address, BITGEN_WORDS)[:] = [state, *bitgen[1:]]


def reseed(address: int, seed: Any, _: object) -> None:
    owner = ctypes.cast(address - generators.legacy_offset(), ctypes.py_object).value
    if owner is np.random.mtrand._rand:
        np.random.seed(seed)
    else:
        owner.seed(seed)


def seed_pythons(seed: Any, _: object) -> None:
    random.seed(seed)
