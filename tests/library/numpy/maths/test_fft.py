"""`np.fft` agrees with NumPy at every length."""

import numpy as np
import pytest
from numpy import fft
from oracle import ROUNDING, check, check_both, sample
from tiers import sweep

LENGTHS = [*range(66), 94, 121, 210, 211, 1000, 1024, 2 * 1009, 43 * 41]


@pytest.mark.slow
def test_complex_transforms_of_every_length():
    calls = [(sample(n, complex),) for n in LENGTHS]
    check(lambda x: fft.fft(x), *calls, dynamic=True, raises=ValueError, rtol=ROUNDING)


@pytest.mark.slow
def test_real_transforms_of_every_length():
    def both(x):
        return fft.rfft(x.real), fft.irfft(x, len(x))

    calls = [(sample(n, complex),) for n in LENGTHS]
    check(both, *calls, dynamic=True, raises=ValueError, rtol=ROUNDING)


@pytest.mark.slow
def test_many_rows_side_by_side():
    def run(x):
        return fft.fft(x, axis=0), fft.rfft(x.real), fft.irfft(x, x.shape[1])

    shapes = [(8, 1), (9, 2), (47, 94), (14, 60), (21, 47), (16, 15), (2, 2050), (11, 2050)]
    check(run, *((sample(shape, complex),) for shape in shapes), dynamic=True, rtol=ROUNDING)
    check(lambda x: fft.irfftn(fft.rfftn(x)), (sample((3, 7, 12), np.float32),), rtol=ROUNDING)


@sweep("length", [1, 14, 47], quick=[1, 14])
def test_fixed_lengths(length):
    check(lambda x: fft.ifft(x, norm="ortho"), (sample((2, length)),), rtol=ROUNDING)


@pytest.mark.parametrize("dtype", [np.float16, np.complex64, np.int8])
def test_dtypes(dtype):
    check(lambda x: (fft.ifft(x), fft.irfft(x)), (sample(2, dtype),), rtol=ROUNDING)
    raises = TypeError if dtype is np.complex64 else ()
    check(lambda x: fft.rfft(x, norm="forward"), (sample(2, dtype),), raises=raises, rtol=ROUNDING)


@pytest.mark.slow
def test_cropping_and_padding_along_an_axis():
    calls = [(sample((2, 5, 3)), n) for n in (3, 5, 8, 0)]
    calls += [(sample((0, 5, 3)), 4), (sample((2, 0, 3)), 4)]
    check(
        lambda x, n: fft.rfft(x, n, axis=1), *calls, dynamic=True, raises=ValueError, rtol=ROUNDING
    )


@pytest.mark.slow
def test_several_axes():
    check(
        lambda x: (fft.fft2(x), fft.ifftn(x, (2, -1), (0, 2))), (sample((3, 2, 2)),), rtol=ROUNDING
    )
    check(lambda x: (fft.rfftn(x), fft.irfft2(x, norm="forward")), (sample((2, 3)),), rtol=ROUNDING)


def test_errors():
    check(lambda x: fft.fft(x, norm="other"), (sample(2),), raises=ValueError)
    check(lambda x: fft.fft(x, axis=1), (sample(2),), raises=IndexError)
    check(lambda x: fft.fft2(x), (sample(2),), raises=IndexError)
    check(lambda x: fft.irfft(x), (sample(1),), raises=ValueError)


@pytest.mark.slow
def test_frequencies_and_shifts():
    def helpers(x, spacing):
        shifts = fft.fftshift(x), fft.ifftshift(x), fft.fftshift(x, axes=-1)
        return shifts, fft.fftfreq(len(x), spacing), fft.rfftfreq(len(x))

    calls = [(sample((5, 4)), 0.1), (sample((4, 0)), 2.0), (sample((0, 3)), 1.0)]
    check_both(helpers, *calls, raises=ZeroDivisionError)


@pytest.mark.slow
def test_rows_of_a_known_length_side_by_side():
    def run(x, z):
        return fft.rfft(x[::-1]), fft.ifft(z, axis=0)

    check(run, (sample((11, 20), "f4"), sample((12, 5), complex)), rtol=ROUNDING)
