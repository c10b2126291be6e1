"""An executable's command line and its `.npy` reader, built with sanitizers; and `malt build`."""

import io
import itertools
import os
import subprocess
import sys
import warnings
from decimal import Decimal

import numpy as np
import pytest
from binaries import require, run
from oracle import assert_same, sample

import malt
from malt.ir.dtypes import DTYPES, short_name

pytestmark = pytest.mark.usefixtures("c_compiler")


def sanitized(function, signatures, folder):
    require("gcc")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "CC", "gcc -fsanitize=address,undefined -fno-sanitize-recover=all -Wall -Werror"
        )
        malt.compile(function).lower(*signatures).build(folder / "program")
    return [folder / "program"]


def scale(matrix, vector, factor):
    """Scales a vector in place."""
    vector *= factor
    return matrix, np.sum(matrix @ vector)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return sanitized(scale, ("f64[m,n]", "f64[n]", "f64"), tmp_path_factory.mktemp("built"))


def npy(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), np.asanyarray(array), version)
    return file.getvalue()


def call(program, folder, matrix, *words):
    (folder / "m.npy").write_bytes(matrix if isinstance(matrix, bytes) else npy(matrix))
    (folder / "v.npy").write_bytes(npy(np.ones(3)))
    return run(program, folder, "m.npy", "v.npy", *(words or ["-2", "--out", "out"]))


def test_printing_and_help(program, tmp_path):
    assert (
        call(program, tmp_path, np.eye(3)[:2], "-.5").stdout == "[[1. 0. 0.]\n [0. 1. 0.]]\n-1.0\n"
    )
    shown = run(program, tmp_path, "--help").stdout
    assert "matrix vector factor" in shown and "Scales a vector" in shown and "f64[m,n]" in shown


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_layout(version, program, tmp_path):
    for dtype, order in itertools.product([">f8", "<f4", ">f2", ">i2", "u8", "?"], "CF"):
        matrix = sample((2, 3), np.dtype(dtype).newbyteorder("=")).astype(dtype, order)
        assert not call(program, tmp_path, npy(matrix, version)).stderr
        assert_same(np.load(tmp_path / "out/result0.npy"), matrix.astype(float))
        assert_same(np.load(tmp_path / "out/vector.npy"), np.full(3, -2.0))


@pytest.mark.parametrize(
    ("matrix", "words", "message"),
    [
        (np.ones(3), (), "`matrix` (m.npy): it has rank 1"),
        (np.ones((2, 4)), (), "`vector` (v.npy): axis 0 has size 3, but n is 4 in `matrix`"),
        (np.ones((2, 3), complex), (), "complex128 cannot be converted safely to float64"),
        (np.full((1, 3), 2**53 + 1), (), "cannot hold exactly"),
        (np.full((1, 3), "a"), (), "not a supported number"),
        (np.zeros((1, 3), "f4,i4"), (), "holds records"),
        (npy(np.ones((2, 3)))[:-1], (), "`matrix` (m.npy): the file is truncated"),
        (b"1,2,3\n4,5,6\n", (), "not a .npy file"),
        (np.ones((2, 3)), ("1x",), "`factor` (1x): it is not a literal of type float64"),
        (np.ones((2, 3)), ("--out", "o"), "`factor` is missing"),
        (np.ones((2, 3)), ("1", "--out"), "--out needs a folder"),
        (np.ones((2, 3)), ("1", "--out", "m.npy"), "cannot make the folder m.npy"),
        (np.ones((2, 3)), ("1", "--fast"), "unknown option --fast"),
    ],
    ids=range(13),
)
def test_bad_input(matrix, words, message, program, tmp_path):
    finished = call(program, tmp_path, matrix, *words)
    assert message in finished.stderr and not finished.stdout
    assert finished.returncode == (1 if message.startswith("cannot make") else 2)


@pytest.mark.slow
def test_conversions_and_literals_of_every_dtype(tmp_path):
    dtypes = sorted(DTYPES, key=str)
    program = sanitized(lambda *values: values, map(short_name, dtypes), tmp_path)
    texts = {"b": "True", "i": "-128", "u": "255", "f": "-1.1e-5", "c": "(1.1-2j)"}
    words = [texts[dtype.kind] for dtype in dtypes]
    want = [str(dtype.type(eval(word))) for dtype, word in zip(dtypes, words)]
    assert run(program, tmp_path, *words).stdout.splitlines() == want
    for (position, to), source in itertools.product(enumerate(dtypes), dtypes):
        np.save(
            tmp_path / "x.npy",
            value := np.array(-3).astype(source) if source.itemsize < 8 else source.type(3),
        )
        finished = run(program, tmp_path, *words[:position], "x.npy", *words[position + 1 :])
        is_rounded = (source, to) == (np.float64, np.float32)
        assert (finished.returncode == 0) == (np.can_cast(source, to) or is_rounded), (source, to)
        assert ("note:" in finished.stderr) == is_rounded
        assert finished.returncode or finished.stdout.splitlines()[position] == str(
            value.astype(to)[()]
        )
    for dtype, word in (("int8", "128"), ("uint8", "-1"), ("int64", "1.0"), ("uint64", "9" * 20)):
        position = dtypes.index(dtype)
        assert (
            run(program, tmp_path, *words[:position], word, *words[position + 1 :]).returncode == 2
        )


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("echo")
    np.save(folder / "x.npy", np.float32([1]))
    return sanitized(lambda x, n: (x, n), ("f32[k]", "i64"), folder), folder


@pytest.mark.slow
def test_integers_with_an_exponent(echo):
    exact = ["1e6", "-2.5E+3", "1200e-2", ".5e1", "5.e0", "0e99999", "9.007199254740993e15"]
    for word in [*exact, "-9.223372036854775808e18", "0." + "0" * 40 + "7e41"]:
        finished = run(*echo, "x.npy", word)
        assert finished.stdout == f"[1.]\n{int(Decimal(word))}\n" and not finished.stderr
    refused = {
        "not a whole number": ["1.25e1", "1e-1", "1.00000000000000000001e3", "1e-" + "9" * 30],
        "out of range for int64": ["9.223372036854775808e18", "1e20", "1e64", "1e" + "9" * 30],
        "not a literal of type int64": ["1e", "1e+", "e6", ".e6", "1e 6", "1e6.0", "1e+-6", "inf"],
    }
    for message, words in refused.items():
        for word in words:
            finished = run(*echo, "x.npy", word)
            assert finished.returncode == 2 and f"({word}): it is {message}" in finished.stderr


@pytest.mark.slow
def test_a_float64_file_is_rounded_with_a_note(echo, tmp_path):
    np.save(tmp_path / "wide.npy", wide := np.array([0.1, -1e-42, np.nan, np.inf, 3e38], ">f8"))
    finished = run(echo[0], tmp_path, "wide.npy", "1", "--out", "out")
    assert finished.stderr.endswith("`x` (wide.npy) is rounded from float64 to float32\n")
    assert_same(np.load(tmp_path / "out/result0.npy"), wide.astype(np.float32))


def mutated(data, rng):
    tokens = [
        b"(",
        b")",
        b",",
        b"'",
        b"9" * 19,
        b"0",
        b"-",
        b"True",
        b">",
        b"\0",
        b"c16",
        b"1," * 70,
    ]
    for _ in range(rng.integers(1, 4)):
        start = int(rng.integers(0, min(len(data), 80) + 1))
        new = tokens[rng.integers(len(tokens))] if rng.random() < 0.7 else rng.bytes(1)
        keeps_length = data[:start] + new + data[start + len(new) :]
        choices = [
            keeps_length,
            keeps_length,
            data[:start] + new + data[start:].replace(b" " * len(new) + b"\n", b"\n"),
        ]
        data = choices[rng.integers(3)] if rng.random() < 0.95 else data[:start]
    return data


@pytest.mark.slow
def test_fuzzed_files(program, tmp_path):
    """Whatever is accepted is what NumPy reads, and the rest gets one line."""
    rng, accepted = np.random.default_rng(0), 0
    seeds = [npy(sample((2, 3))), npy(sample((3, 2), "i4").T.astype(">i4"), (2, 0))]
    for number in range(int(os.environ.get("MALT_TEST_FUZZ_RUNS", 300))):
        finished = call(program, tmp_path, mutated(seeds[number % 2], rng))
        if finished.returncode:
            assert finished.returncode == 2 and finished.stderr.count("\n") == 1, finished.stderr
            continue
        with warnings.catch_warnings(action="ignore"):
            want = np.load(tmp_path / "m.npy").astype(float)
        assert_same(np.load(tmp_path / "out/result0.npy"), want)
        accepted += 1
    assert accepted


def build(folder, *words, **environment):
    (folder / "fit.py").write_text("def power(x, n=2):\n    return x ** n\n")
    command = [sys.executable, "-m", "malt", "build", "fit.py:power", "--arg", "f64[n]", *words]
    return subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )


@pytest.mark.slow
def test_the_command(tmp_path):
    assert build(tmp_path, "-o", "a b", "--cpu", "native").stdout.startswith("wrote a b (")
    np.save(tmp_path / "x.npy", [3.0])
    assert run(["./a b"], tmp_path, "x.npy").stdout == "[9.]\n"
    failed = build(tmp_path, "-o", "a b", CC="false")
    assert failed.returncode == 1 and "failed" in failed.stderr
    assert run(["./a b"], tmp_path, "x.npy").stdout == "[9.]\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a b", "fit.py", "x.npy"]


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"emit": "dll"}, ValueError, "the kinds are"),
        ({"target": "z80"}, ValueError, "the targets are"),
        ({"cpu": "abacus"}, ValueError, "no CPU `abacus`"),
        ({"target": "thumbv7em-none-eabihf"}, ValueError, "emit `static`"),
        ({"path": "missing/out"}, malt.BuildError, "there is no folder"),
        ({"path": "fit.py"}, malt.BuildError, "another suffix"),
        ({"path": "own.a", "emit": "static"}, malt.BuildError, "not a header that malt wrote"),
    ],
)
def test_bad_requests(options, kind, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.h").write_text("mine")
    with pytest.raises(kind, match=words):
        malt.compile(lambda x: x).lower("f64").build(**{"path": "out"} | options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_missing_toolchain_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    lowered = malt.compile(lambda x: x).lower("f64")
    with pytest.raises(malt.BuildError, match="pip install ziglang"):
        lowered.build(tmp_path / "out")
    assert " @out_call(" in lowered.build(tmp_path / "out.ll", "llvm").path.read_text()
