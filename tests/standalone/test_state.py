"""What a build changes in `self`, in globals and in closures lasts from call to call."""

import collections
import ctypes
import enum
import re
import subprocess

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import sample

import malt

pytestmark = pytest.mark.usefixtures("c_compiler")
INPUTS = [sample(3, np.float32, seed) for seed in range(7)]
Pair = collections.namedtuple("Pair", "hidden cell")
Mode = enum.Enum("Mode", "REST RISE")


def calls_of(function, folder):
    """For each input, the result of a build that has three floats as one, or None if it raises."""
    built = malt.compile(function).lower("f32[3]").build(folder / "libf.so", "shared")
    library, state = ctypes.CDLL(str(built.path)), ctypes.create_string_buffer(built.state + 16)
    library.f_init(state)
    for x in INPUTS:
        result = np.zeros(3, np.float32)
        status = library.f_call(None, state, x.copy().ctypes, result.ctypes)
        yield None if status else result
    assert not any(state.raw[built.state :])


def check(function, plain, folder):
    for got, x in zip(list(calls_of(function, folder)), INPUTS, strict=True):
        try:
            want = plain(x.copy())
        except (ValueError, IndexError):
            assert got is None
        else:
            np.testing.assert_allclose(got, want, rtol=1e-6)


class Filter:
    def __init__(self):
        self.level, self.last = np.ones(3, np.float32), None
        self.count, self.total, self.gain = 0, 0.1, 0.5
        self.taps, self.both = [1.0, 2.0, 3.0], Pair(np.zeros(3, np.float32), np.float32(2))
        self.settings = {"mode": "idle", "phase": Mode.REST, "spare": -self.level}
        self.weights = jnp.ones(3, jnp.float32)

    def in_place_and_replaced(self, x):
        self.level += self.gain * (x - self.level)
        self.count += 1
        self.taps[self.count % 3] = float(x[0])
        self.total += x[1] / 3  # a Python float in the first call, and then a float32
        change = x * 0 if self.last is None else x - self.last
        self.last = x
        return self.level + change + self.total + np.float32(sum(self.taps))

    def swapped(self, x):
        spare = self.settings["spare"]
        spare[1:] += self.level[:-1] * x[1:]
        self.level, self.settings["spare"] = spare, self.level
        self.both = Pair(self.both.hidden[::-1] + x, self.both.cell * x[0])
        self.weights = self.weights * 0.5 + x
        return spare + self.both.hidden * self.both.cell + np.asarray(self.weights)

    def modes(self, x):
        if self.settings["mode"] == "idle":
            self.settings["mode"] = "busy" if x[0] > 0 else "idle"
        elif self.settings["phase"] is Mode.REST:
            self.settings["phase"], self.peak = Mode.RISE, x.max()
        else:
            self.settings["mode"], self.settings["phase"] = "idle", Mode.REST
        return x * len(self.settings["mode"]) + getattr(self, "peak", np.float32(0))

    def raising(self, x):
        self.count += 1
        for value in x:
            self.total += float(value)
            if value > 1:
                self.gain *= 2
                raise ValueError("too large")
        return x * self.total * self.gain + x[self.count - 3]


@pytest.mark.parametrize(
    "method",
    [
        "in_place_and_replaced",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("swapped", "modes", "raising")),
    ],
)
def test_methods(method, tmp_path):
    built_from = Filter()
    check(getattr(built_from, method), getattr(Filter(), method), tmp_path)
    assert built_from.count == 0 and built_from.level.tolist() == [1, 1, 1]


CALLS, HISTORY = 0, np.zeros((2, 3), np.float32)


@pytest.mark.slow
def test_globals_and_closures(tmp_path):
    scale = np.float32(1)

    def step(x):
        global CALLS
        nonlocal scale
        HISTORY[CALLS % 2] = x * scale
        CALLS, scale = CALLS + 1, scale * x[0]
        return HISTORY.sum(0)

    check(step, step, tmp_path)
    members = re.findall(r"(\w+ \S+);", (tmp_path / "libf.h").read_text())
    assert {"int64_t CALLS", "float HISTORY[2][3]", "float scale"} <= set(members)


CALLER = r"""
#include <assert.h>
#include <string.h>
#include "f.h"

int main(void) {
    f_state one, two;
    f_context context = {0};
    float x[] = {3, 3, 3}, y[3];
    f_init(&one), f_init(&two);
    two.level[0] = 5;
    assert(!f_call(0, &one, x, y) && !f_call(0, &one, x, y) && !f_call(0, &two, x, y));
    assert(one.count == 2 && one.level[0] == 2.5 && two.count == 1 && two.level[0] == 4);
    assert(f_call(&context, 0, x, y) == F_BAD_ARGUMENTS && strstr(context.message, "`state`"));
    return f_call(0, &one, one.level, y) != F_BAD_ARGUMENTS;
}
"""


@pytest.mark.slow
def test_each_struct_is_an_object(tmp_path):
    lowered = malt.compile(Filter().in_place_and_replaced).lower("f32[3]")
    lowered.build(tmp_path / "f.o", "object")
    (tmp_path / "main.c").write_text(CALLER)
    subprocess.run(["cc", "-Wall", "-Werror", "main.c", "f.o", "-lm"], cwd=tmp_path, check=True)
    assert subprocess.run(tmp_path / "a.out").returncode == 0
    program = lowered.build(tmp_path / "program").path
    np.save(tmp_path / "x.npy", np.zeros(3, np.float32))
    assert b"4.6" in subprocess.check_output([program, tmp_path / "x.npy"])


class Unfit:
    def __init__(self):
        self.seen, self.a, self.b = [], np.zeros(3), np.zeros(3)
        self.whole = np.zeros(3)
        self.part = self.whole[1:]

    def grows(self, x):
        self.seen.append(x[0])

    def open_size(self, x):
        self.a = x[x > 0]

    def new_list(self, x):
        self.seen = self.also = [x[0]]

    def compares(self, x):
        self.a = self.b if self.a is self.b else self.a + x

    def shares_later(self, x):
        self.a += 1
        self.a = self.b = self.b + x

    def keeps_an_argument(self, x):
        self.a += 1
        self.a = x

    def shares_already(self, x):
        self.whole += x
        return self.part


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ("grows", "a `list` that is changed in this way"),
        ("open_size", "size is known only at run time"),
        ("new_list", "has another name too"),
        ("compares", "holds a copy"),
        ("shares_later", "`a`, which may share its memory"),
        ("keeps_an_argument", "`a`, which may share its memory"),
        ("shares_already", "`whole`, which may share its memory"),
    ],
)
def test_what_a_struct_cannot_hold(method, words, tmp_path):
    with pytest.raises(malt.CompileError, match=rf"test_state.py:\d+: .*{words}"):
        malt.compile(getattr(Unfit(), method)).lower("f64[3]").build(tmp_path / "f.o", "object")


def test_an_argument_is_no_state(tmp_path):
    def count(tally):
        tally["calls"] += 1

    with pytest.raises(malt.CompileError, match="objects that it is given"):
        malt.compile(count).lower({"calls": 0}).build(tmp_path / "f.o", "object")


def test_names_follow_keys_and_keep_their_accents(tmp_path):
    def scale(p, données):
        return p["gain"] * données + p["inner"].cell

    given = {"gain": np.ones(3), "inner": Pair(1.0, 2.0)}
    built = malt.compile(scale).lower(given, "f64[3]").build(tmp_path / "f.o", "object")
    names = re.findall(r"double \*?(\w+),", built.header.read_text("utf-8"))
    assert names == ["p_gain", "p_inner_hidden", "p_inner_cell", "données"]


class Noisy:
    def __init__(self):
        self.rng, self.seen = np.random.default_rng(5), [0.0] * 40

    def step(self, x):
        self.seen[self.rng.integers(40)] += 1.0
        return (x * self.rng.normal() + max(self.seen)).astype(np.float32)


@pytest.mark.slow
def test_a_generator_and_a_long_list(tmp_path):
    check(Noisy().step, Noisy().step, tmp_path)


class Learner:
    steps = 0

    def __init__(self):
        self.tied = np.ones((2, 3), np.float32).T
        self.every, self.window = [self.tied], collections.deque([0.0] * 3, maxlen=3)
        self.params, self.delays = {"w": np.ones(3, np.float32), "b": [0.5]}, [0.0, 0.0]

    def step(self, x):
        self.steps += 1
        for each in self.every:
            each[:, 1] -= x
        self.window.append(float(x[0]))
        self.delays = [float(x[1]), *self.delays[:-1]]
        if x[2] > 0:
            self.params = {"w": self.params["w"] * x, "b": [self.params["b"][0] + 1]}
        self.params["b"][0] /= 2
        numbers = sum(self.window) + self.delays[-1] + self.params["b"][0] + self.steps
        return self.tied.ravel("K")[3:] + self.params["w"] + numbers


@pytest.mark.slow
def test_shared_arrays_defaults_and_containers_that_are_replaced(tmp_path):
    check(Learner().step, Learner().step, tmp_path)
