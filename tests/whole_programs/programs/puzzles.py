"""Counts the solutions of the n-queens puzzle by backtracking."""


def safe(queens, column):
    row = len(queens)
    return all(c != column and abs(c - column) != row - r for r, c in enumerate(queens))


def main(n):
    queens, column, count, first = [], 0, 0, None
    while True:
        if column < n and len(queens) < n:
            if safe(queens, column):
                queens.append(column)
                column = 0
            else:
                column += 1
            continue
        if len(queens) == n:
            count += 1
            if first is None:
                first = queens.copy()
        if not queens:
            return count, first
        column = queens.pop() + 1


CALLS = [(5,), (6,), (3,)]
