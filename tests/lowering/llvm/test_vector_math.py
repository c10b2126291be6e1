"""The vector math kernels, compiled for this machine and compared with extended precision."""

import ctypes
import functools
import itertools
import math

import llvmlite.binding as llvm
import numpy as np
import pytest
from tiers import sweep

from malt.lowering.llvm.vector_math import KERNELS, module_text

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

WIDTHS = (1, 2, 4, 8, 16)
MAX_ULP = 3.5

each_kernel = sweep("name", sorted(KERNELS), quick=["exp", "logf", "pow", "sinf"])
each_format = pytest.mark.parametrize("suffix", ["", "f"], ids=["float64", "float32"])
with_and_without_fma = pytest.mark.parametrize("fma", [True, False], ids=["fma", "plain"])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def dtype_of(name):
    return np.float32 if name.endswith("f") else np.float64


def ufunc_of(name):
    return getattr(np, name.removesuffix("f"))


def loop_text(name, width, callee):
    """A function `loop_{width}(out, x, y, count)` that applies `callee` along arrays."""
    element = "float" if name.endswith("f") else "double"
    vector = element if width == 1 else f"<{width} x {element}>"
    arguments = ", ".join([f"{vector} %a", f"{vector} %b"][: ufunc_of(name).nin])
    return f"""
define void @loop_{width}(ptr %out, ptr %x, ptr %y, i64 %count) {{
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %x.i = getelementptr {element}, ptr %x, i64 %i
  %y.i = getelementptr {element}, ptr %y, i64 %i
  %out.i = getelementptr {element}, ptr %out, i64 %i
  %a = load {vector}, ptr %x.i, align 4
  %b = load {vector}, ptr %y.i, align 4
  %result = call {vector} @{callee}({arguments}) noinline
  store {vector} %result, ptr %out.i, align 4
  %next = add i64 %i, {width}
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %exit
exit:
  ret void
}}
"""


@functools.cache
def engine_for(name, fma):
    loops = "".join(loop_text(name, width, f"malt_{name}_{width}") for width in WIDTHS)
    module = llvm.parse_assembly(module_text(name, WIDTHS, fma) + loops)
    module.verify()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), jit=True
    )
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine


def run(name, fma, *arguments, width=4):
    arrays = np.broadcast_arrays(*(np.asarray(each, dtype_of(name)) for each in arguments))
    count = arrays[0].size
    padded = [np.pad(each.ravel(), (0, -count % width)) for each in arrays]
    out = np.empty_like(padded[0])
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
    loop = signature(engine_for(name, fma).get_function_address(f"loop_{width}"))
    loop(out.ctypes.data, padded[0].ctypes.data, padded[-1].ctypes.data, out.size)
    return out[:count]


def reference(name, *arguments):
    wider = np.float64 if name.endswith("f") else np.longdouble
    return ufunc_of(name)(*(each.astype(wider) for each in arguments))


def ulp_errors(actual, exact):
    """The errors in units of the last place; infinite where a NaN or an overflow is wrong."""
    info = np.finfo(actual.dtype)
    exponent = np.frexp(np.maximum(abs(exact), info.smallest_normal))[1]
    errors = np.ldexp(abs(actual - exact), info.nmant + 1 - exponent)
    rounded = exact.astype(actual.dtype)
    agree = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
    return np.where(np.isfinite(actual) & np.isfinite(rounded), errors, np.where(agree, 0, np.inf))


def samples(name, count=4000, seed=0):
    """Arguments from the whole range, and from the places where the kernel is weakest."""
    rng = np.random.default_rng(seed)
    dtype, stem = dtype_of(name), name.removesuffix("f")
    info = np.finfo(dtype)

    def uniform(low, high):
        return rng.uniform(low, high, count)

    def octaves(low, high):
        return rng.choice([-1, 1], count) * np.exp2(np.floor(uniform(low, high))) * uniform(1, 2)

    def anything():
        return octaves(info.minexp - info.nmant, info.maxexp)

    if stem == "pow":
        bases = [abs(anything()), uniform(0.5, 2), uniform(1.39, 1.44), 1 + octaves(-30, -2)]
        bases = [base.astype(dtype) for base in bases]
        pairs = [(base, uniform(-1.1, 1.1) * info.maxexp / np.log2(base)) for base in bases]
        pairs += [(uniform(0, 10), uniform(-10, 10)), (anything(), anything())]
        pairs += [(uniform(-10, 10), np.round(uniform(-60, 60)) / 2)]
    elif stem in ("atan2", "fmod"):
        pairs = [(anything(), anything()), (uniform(-2, 2), uniform(-2, 2))]
        for low, high in (-8, 8), (info.maxexp - 3, info.maxexp), (info.minexp - 9, info.minexp):
            pairs.append((octaves(low, high), octaves(low, high)))
    else:
        groups = [anything(), octaves(-30, 30), uniform(-1, 1), uniform(-8, 8)]
        if stem in ("sin", "cos", "tan"):
            groups += [np.round(octaves(0, 25)) * (np.pi / 2), octaves(10, 25)]
        elif stem.startswith(("log", "asin", "acos", "atanh")):
            groups += [abs(anything()), 1 + octaves(-50, 0), octaves(-50, 0) - 1]
        else:
            groups += [uniform(-1.2, 1.2) * info.maxexp]
        pairs = [(group,) for group in groups]
    order = rng.permutation(count * len(pairs))
    return [np.concatenate(column).astype(dtype)[order] for column in zip(*pairs)]


def special_arguments(name):
    dtype = dtype_of(name)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 2, 2.5, 3, 1e4, info.max]
    sizes += [2**info.nmant + 1, 2 ** (info.nmant - 1) + 1, 2 ** (info.nmant + 1) + 2]
    sizes += [np.inf, np.nan]
    if ufunc_of(name).nin == 1:
        for edge in info.max, info.smallest_normal, info.smallest_subnormal:
            for size in abs(np.log(edge)), abs(np.log2(edge)):
                sizes += [np.nextafter(size, dtype(0)), size, np.nextafter(size, dtype(np.inf))]
    values = [sign * dtype(size) for size in sizes for sign in (1, -1)]
    return list(np.array(list(itertools.product(values, repeat=ufunc_of(name).nin)), dtype).T)


def bits_of(values):
    """The encodings, with every NaN made alike: LLVM leaves a NaN's sign and payload open."""
    return np.where(np.isnan(values), np.nan, values).view(f"u{values.itemsize}")


@each_kernel
@with_and_without_fma
def test_accuracy(name, fma):
    if dtype_of(name) is np.float64 and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("long double is no wider than double here")
    arguments = samples(name)
    errors = ulp_errors(run(name, fma, *arguments), reference(name, *arguments))
    worst = errors.argmax()
    assert errors[worst] < MAX_ULP, [each[worst] for each in arguments]


@each_kernel
@with_and_without_fma
def test_special_values(name, fma):
    arguments = special_arguments(name)
    actual, exact = run(name, fma, *arguments), reference(name, *arguments)
    assert ulp_errors(actual, exact).max() < MAX_ULP

    expected = exact.astype(actual.dtype)
    is_special = (expected == 0) | ~np.isfinite(expected) | (abs(expected) == 1)
    for each in arguments:
        is_special |= (each == 0) | ~np.isfinite(each)
    np.testing.assert_array_equal(bits_of(actual[is_special]), bits_of(expected[is_special]))


@each_kernel
@with_and_without_fma
def test_a_lane_depends_on_neither_the_width_nor_its_neighbours(name, fma):
    arguments = [np.concatenate(parts) for parts in zip(samples(name), special_arguments(name))]
    scalar = bits_of(run(name, fma, *arguments, width=1))
    for width in WIDTHS[1:]:
        np.testing.assert_array_equal(bits_of(run(name, fma, *arguments, width=width)), scalar)


@each_format
@with_and_without_fma
def test_remainders_are_exact(suffix, fma):
    name = "fmod" + suffix
    x, y = samples(name)
    multiples = np.nextafter(y * np.arange(len(y), dtype=y.dtype) ** 2, 0)
    for each in x, multiples, np.nextafter(y, 0):
        np.testing.assert_array_equal(bits_of(run(name, fma, each, y)), bits_of(np.fmod(each, y)))


@each_format
@with_and_without_fma
def test_representable_powers_are_exact(suffix, fma):
    name = "pow" + suffix
    limit = 2 ** (np.finfo(dtype_of(name)).nmant + 1)
    cases = [(b, n, b**n) for b in range(-300, 301) for n in range(54) if abs(b**n) <= limit]
    cases += [(b * b, 0.5, b) for b in range(4096)]
    cases += [(b, 1, b) for b in range(1, limit, limit // 5003)]
    cases += [(2, n, 2.0**n) for n in range(-149, 128)]
    cases += [(10, n, 10.0**n) for n in range(23) if 5**n <= limit]
    bases, exponents, expected = np.array(cases, np.float64).T
    np.testing.assert_array_equal(run(name, fma, bases, exponents), expected)


@each_format
@with_and_without_fma
def test_exponentials_and_logarithms_of_whole_powers_are_exact(suffix, fma):
    info = np.finfo(dtype_of(suffix))
    n = np.arange(info.minexp - info.nmant, info.maxexp)
    np.testing.assert_array_equal(run("exp2" + suffix, fma, n), np.ldexp(1.0, n))
    np.testing.assert_array_equal(run("log2" + suffix, fma, np.ldexp(1.0, n)), n)
    n = np.arange(-30, 31)
    np.testing.assert_array_equal(run("log10" + suffix, fma, [float(f"1e{k}") for k in n]), n)


@each_format
@with_and_without_fma
def test_bounded_functions_reach_one_and_never_pass_it(suffix, fma):
    near_zero = np.linspace(-1e-3, 1e-3, 2001) ** 3
    assert (run("cos" + suffix, fma, near_zero) == 1).all()
    assert (run("sin" + suffix, fma, math.pi / 2 + near_zero) == 1).all()
    assert run("tanh" + suffix, fma, np.linspace(0, 40, 20001)).max() == 1


@each_kernel
def test_no_fused_multiply_add_unless_asked_for(name):
    text = module_text(name, WIDTHS, fma=False)
    assert "llvm.fma" not in text and "fmuladd" not in text and "target" not in text


def test_an_unknown_function_is_refused():
    with pytest.raises(ValueError, match="no vector kernel for 'gamma'"):
        module_text("gamma", WIDTHS, fma=True)
