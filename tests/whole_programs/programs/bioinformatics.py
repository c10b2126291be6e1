"""Needleman-Wunsch alignment of two DNA strings."""

import numpy as np

SCORES = {"match": 2, "mismatch": -1, "gap": -2}


def score(x, y):
    return SCORES["match"] if x == y else SCORES["mismatch"]


def main(a, b):
    n, m = len(a), len(b)
    table = np.zeros((n + 1, m + 1), dtype=int)
    table[:, 0] = SCORES["gap"] * np.arange(n + 1)
    table[0, :] = SCORES["gap"] * np.arange(m + 1)
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            table[i, j] = max(
                table[i - 1, j - 1] + score(a[i - 1], b[j - 1]),
                table[i - 1, j] + SCORES["gap"],
                table[i, j - 1] + SCORES["gap"],
            )
    i, j, pairs = n, m, []
    while i > 0 and j > 0:
        if table[i, j] == table[i - 1, j - 1] + score(a[i - 1], b[j - 1]):
            i, j = i - 1, j - 1
            pairs.append((i, j))
        elif table[i, j] == table[i - 1, j] + SCORES["gap"]:
            i -= 1
        else:
            j -= 1
    return table[n, m], pairs[::-1], (a.count("G") + a.count("C")) / n


CALLS = [("GATTACAGATTACA", "GCATGCTTACA"), ("ACGTTGCAACGTAGCTAG", "ACGTGCATTCGTAGG")]
