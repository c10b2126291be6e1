"""Libraries and their headers, called from C and C++."""

import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from binaries import require

import malt

pytestmark = pytest.mark.usefixtures("c_compiler")


def select(values, double, new):
    """Ends a comment */ and opens one /* with a trigraph ??/"""
    print("größe", len(values), 'with "quotes" and 100%s')
    new[0] += 1
    return values[values > double], {"first": values[0] * 1j}


CALLER = r"""
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "libone.h"
#include "two.h"

static int live, allowed = 1000;
static void *allocate(void *user, size_t bytes) {
    return user && allowed-- > 0 ? live++, malloc(bytes) : NULL;
}
static void release(void *user, void *memory) { live -= !!user; free(memory); }
static void print(void *user, int stream, const char *text, size_t length) {
    printf("%.*s", user && stream == 1 ? (int)length : 0, text);
}

int main(void) {
    double values[] = {3, 1, 4}, first[2];
    int8_t calls[] = {0};
    one_context context;
    one_array_f64_1d kept;
    memset(&context, 0, sizeof context);
    context.allocate = allocate, context.release = release;
    context.print = print, context.user = &live;
    assert(one_version() == ONE_VERSION);
    assert(one_call(&context, 3, values, 2.0, calls, &kept, first) == ONE_OK);
    assert(kept.shape[0] == 2 && kept.data[1] == 4 && first[1] == 3 && calls[0] == 1 && live == 1);
    one_free(&context, kept.data);
    assert(one_call(&context, 0, NULL, 2.0, calls, &kept, first) == ONE_RAISED && !live);
    puts(context.message);
    assert(one_call(&context, 3, values, 2.0, calls, &kept, values + 2) == ONE_BAD_ARGUMENTS);
    puts(context.message);
    assert(one_call(&context, -1, values, 2.0, calls, &kept, first) == ONE_BAD_ARGUMENTS);
    assert(one_call(NULL, 3, NULL, 2.0, calls, &kept, first) == ONE_BAD_ARGUMENTS);
    allowed = 0;
    assert(one_call(&context, 3, values, 2.0, calls, &kept, first) == ONE_NO_MEMORY && !live);
    float pair[] = {1, 2}, sum;
    assert(two_call(NULL, pair, true, &sum) == TWO_OK && sum == 4);
    return 0;
}
"""


@pytest.mark.parametrize(("compiler", "suffix"), [("gcc", "c"), ("g++", "cpp")])
def test_two_builds_in_one_program(compiler, suffix, tmp_path):
    require(compiler)
    malt.compile(select).lower("f64[n]", "f64", "i8[1]").build(tmp_path / "libone.a", "static")
    other = malt.compile(lambda pair, flag: np.sum(pair) + flag).lower("f32[2]", "bool")
    other.build(tmp_path / "two.o", "object")
    (tmp_path / f"main.{suffix}").write_text(CALLER)
    flags = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-fsanitize=address"]
    subprocess.run(
        [compiler, *flags, f"main.{suffix}", "libone.a", "two.o", "-lm"], cwd=tmp_path, check=True
    )
    printed = subprocess.check_output(["./a.out"], cwd=tmp_path, encoding="utf-8").splitlines()
    assert printed[0] == 'größe 3 with "quotes" and 100%s'
    assert printed[2].startswith("IndexError: index 0 is out of bounds")
    assert printed[3] == "ValueError: `values` and `result1` overlap, and one is written to"


def test_a_shared_library_is_re_entrant_and_needs_only_libc(tmp_path):
    require("readelf")

    def iterate(x, steps):
        for _ in range(steps):
            x = np.sin(x[::-1]) + 0.5
        return x.sum()

    built = (
        malt.compile(iterate)
        .lower("f64[n]", "i64")
        .build(tmp_path / "libf.so", "shared", name="run")
    )
    needed = subprocess.check_output(["readelf", "-d", built], text=True).count("(NEEDED)")
    assert needed <= 2 and "run_call(" in built.header.read_text()
    library = ctypes.CDLL(str(built.path))

    def call(x):
        result, count = ctypes.c_double(), ctypes.c_int64
        assert not library.run_call(
            None, count(len(x)), x.ctypes, count(3000), ctypes.byref(result)
        )
        return result.value

    arrays = [np.arange(float(n)) for n in range(1, 200, 25)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(call, arrays)), [iterate(x, 3000) for x in arrays])
