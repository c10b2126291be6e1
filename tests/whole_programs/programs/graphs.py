"""Dijkstra's shortest path over adjacency lists."""

import heapq
import math

import numpy as np


def main(n, edges, weights):
    neighbours = [[] for _ in range(n)]
    for (u, v), w in zip(edges, weights):
        neighbours[u].append((v, w))
        neighbours[v].append((u, w))
    dist, previous = [math.inf] * n, [-1] * n
    dist[0] = 0
    heap = [(0, 0)]
    while heap:
        d, u = heapq.heappop(heap)
        if d > dist[u]:
            continue
        for v, w in neighbours[u]:
            if d + w < dist[v]:
                dist[v], previous[v] = d + w, u
                heapq.heappush(heap, (dist[v], v))
    path = [n - 1]
    while previous[path[-1]] != -1:
        path.append(previous[path[-1]])
    path.reverse()
    return np.array(dist), path


RNG = np.random.default_rng(0)
CALLS = [(n, RNG.integers(0, n, (3 * n, 2)), RNG.random(3 * n)) for n in (10, 25)]
