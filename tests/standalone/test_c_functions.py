"""A build assumes nothing of a C function from its signature or its name."""

import subprocess

import numpy as np

import malt
from malt.extend import c_function
from malt.standalone import targets, toolchain

SOURCE = """
double total(const double *x, long n) { double s = 0; while (n--) s += x[n]; return s; }
double normalise(double *x, long n) { double s = total(x, n); while (n--) x[n] /= s; return s; }
float sensor(void) { static float reading; return ++reading; }
double fdim(double a, double b) { static double calls; return ++calls; }
double inline_exp(double x) { return -x; }
"""


def test_c_functions_may_read_write_and_keep_state(tmp_path, c_compiler):
    (tmp_path / "user.c").write_text(SOURCE)
    library, command = tmp_path / "libuser.so", toolchain.compiler(targets.platform_of(None, None))
    flags = ["-shared", "-fPIC", "-fno-builtin"]
    subprocess.run([*command, *flags, tmp_path / "user.c", "-o", library], check=True)
    total = c_function("total", ["f64*", "i64"], float, library=library)
    normalise = c_function("normalise", ["f64*", "i64"], float, library=library, writes=(0,))
    sensor = c_function("sensor", [], np.float32, library=library)
    like_libm = c_function("fdim", ["f64", "f64"], float, library=library)
    like_a_kernel = c_function("inline_exp", ["f64"], float, library=library)

    def f(x):
        before = total(x, len(x))
        x[0] = 100.0
        change = total(x, len(x)) - before
        y = x[1:] * 2
        normalise(y, len(y))
        readings = 0.0
        for v in y:
            readings += sensor()
        calls = like_libm(3.0, 1.0) + like_libm(3.0, 1.0)
        return np.array([change, y[2], readings, calls, like_a_kernel(x[1])])

    np.save(tmp_path / "x.npy", np.arange(4.0))
    malt.compile(f).lower("f64[n]").build(tmp_path / "program")
    subprocess.run([tmp_path / "program", "x.npy", "--out", "out"], cwd=tmp_path, check=True)
    assert np.load(tmp_path / "out/result0.npy").tolist() == [100.0, 0.5, 6.0, 3.0, -1.0]
