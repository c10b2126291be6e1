"""Otsu's threshold, then the connected regions of an image by flood fill."""

from collections import deque

import numpy as np


def otsu(image):
    counts, _ = np.histogram(image, bins=256, range=(0, 256))
    best, threshold = -1, None
    for t in range(1, 256):
        low, high = counts[:t].sum(), counts[t:].sum()
        if low == 0 or high == 0:
            continue
        gap = np.dot(np.arange(t), counts[:t]) / low - np.dot(np.arange(t, 256), counts[t:]) / high
        if low * high * gap**2 > best:
            best, threshold = low * high * gap**2, t
    return threshold


def main(image):
    h, w = image.shape
    padded = np.pad(image.astype(float), 1, mode="edge")
    blurred = sum(padded[i : i + h, j : j + w] for i in range(3) for j in range(3)) / 9
    mask = blurred >= otsu(blurred.astype(np.uint8))
    labels = np.zeros_like(mask, dtype=int)
    count = 0
    for y, x in np.argwhere(mask):
        if labels[y, x]:
            continue
        count += 1
        labels[y, x] = count
        queue = deque([(y, x)])
        while queue:
            r, c = queue.popleft()
            for nr, nc in ((r + 1, c), (r - 1, c), (r, c + 1), (r, c - 1)):
                if 0 <= nr < h and 0 <= nc < w and mask[nr, nc] and not labels[nr, nc]:
                    labels[nr, nc] = count
                    queue.append((nr, nc))
    return labels, np.bincount(labels.ravel())[1:]


CALLS = [(np.random.default_rng(n).integers(0, 256, (n, n + 3), dtype=np.uint8),) for n in (12, 17)]
