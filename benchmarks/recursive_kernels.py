"""The programs of `run_recursion.py`. It gives each function, unchanged, to every compiler."""

import math

import numpy as np


def fibonacci(n):
    if n < 2:
        return n
    return fibonacci(n - 1) + fibonacci(n - 2)


def partition(a, low, high):
    pivot, i = a[high], low
    for j in range(low, high):
        if a[j] < pivot:
            a[i], a[j] = a[j], a[i]
            i += 1
    a[i], a[high] = a[high], a[i]
    return i


def quicksort(a, low, high):
    if low >= high:
        return
    middle = partition(a, low, high)
    quicksort(a, low, middle - 1)
    quicksort(a, middle + 1, high)


def sort(a):
    quicksort(a, 0, len(a) - 1)
    return a


def merge_sort(a):
    if len(a) < 2:
        return a.copy()
    left, right = merge_sort(a[: len(a) // 2]), merge_sort(a[len(a) // 2 :])
    merged, i, j = np.empty_like(a), 0, 0
    for k in range(len(a)):
        if j == len(right) or (i < len(left) and left[i] <= right[j]):
            merged[k] = left[i]
            i += 1
        else:
            merged[k] = right[j]
            j += 1
    return merged


def integrand(x):
    return math.sqrt(abs(x - 0.3)) / (1.0 + 25.0 * x * x)


def simpson(a, b, fa, fm, fb, whole, tolerance):
    m = 0.5 * (a + b)
    fl, fr = integrand(0.5 * (a + m)), integrand(0.5 * (m + b))
    left, right = (m - a) / 6 * (fa + 4 * fl + fm), (b - m) / 6 * (fm + 4 * fr + fb)
    if abs(left + right - whole) <= 15 * tolerance or b - a < 1e-12:
        return left + right
    half = tolerance / 2
    return simpson(a, m, fa, fl, fm, left, half) + simpson(m, b, fm, fr, fb, right, half)


def quadrature(a, b, tolerance):
    fa, fm, fb = integrand(a), integrand(0.5 * (a + b)), integrand(b)
    return simpson(a, b, fa, fm, fb, (b - a) / 6 * (fa + 4 * fm + fb), tolerance)


def is_safe(columns, row, column):
    for other in range(row):
        if columns[other] == column or abs(columns[other] - column) == row - other:
            return False
    return True


def place(columns, row):
    if row == len(columns):
        return 1
    count = 0
    for column in range(len(columns)):
        if is_safe(columns, row, column):
            columns[row] = column
            count += place(columns, row + 1)
    return count


def queens(n):
    return place(np.zeros(n, np.int64), 0)


def ackermann(m, n):
    if m == 0:
        return n + 1
    if n == 0:
        return ackermann(m - 1, 1)
    return ackermann(m - 1, ackermann(m, n - 1))


PROGRAMS = {
    "Fibonacci": ("fibonacci", (28,)),
    "quicksort": ("sort", (np.random.default_rng(0).random(50_000),)),
    "merge sort": ("merge_sort", (np.random.default_rng(0).random(30_000),)),
    "adaptive quadrature": ("quadrature", (-1.0, 1.0, 1e-15)),
    "n-queens": ("queens", (9,)),
    "Ackermann": ("ackermann", (3, 6)),
}
"""The function to call, and its arguments."""
