"""Filters a noisy signal and finds the peaks of its Welch spectrum."""

import numpy as np

RATE = 1000


def lowpass(cutoff, taps=31):
    n = np.arange(taps) - (taps - 1) / 2
    kernel = np.sinc(2 * cutoff / RATE * n) * np.hamming(taps)
    return kernel / kernel.sum()


def welch(x, size=128, overlap=None):
    if overlap is None:
        overlap = size // 2
    window = np.hanning(size)
    frames = [x[i : i + size] * window for i in range(0, len(x) - size + 1, size - overlap)]
    power = np.mean([np.abs(np.fft.rfft(frame)) ** 2 for frame in frames], axis=0)
    return np.fft.rfftfreq(size, 1 / RATE), 10 * np.log10(power + 1e-12)


def main(samples):
    np.random.seed(3)
    t = np.arange(samples) / RATE
    x = sum(a * np.sin(2 * np.pi * f * t) for f, a in [(50, 1.0), (120, 0.5)])
    x += 0.2 * np.random.randn(samples)
    freqs, db = welch(np.convolve(x, lowpass(200), mode="same"))
    peaks = [i for i in range(1, len(db) - 1) if db[i - 1] < db[i] > db[i + 1]]
    peaks.sort(key=lambda i: db[i], reverse=True)
    return [(freqs[i], round(db[i], 2)) for i in peaks[:2]]


CALLS = [(600,), (900,)]
