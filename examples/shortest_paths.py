"""Ordinary Python: a dataclass, a helper, lists that grow, `None`, and sizes known at run time."""

from dataclasses import dataclass

import numpy as np

import malt


@dataclass
class Graph:
    lengths: np.ndarray

    def neighbours(self, node):
        return np.nonzero(self.lengths[node])[0]


@malt.compile
def shortest_path(graph, start, goal):
    distance = np.full(len(graph.lengths), np.inf)
    previous = np.full(len(graph.lengths), -1)
    distance[start] = 0.0
    frontier = [start]
    while frontier:
        node = frontier.pop(min(range(len(frontier)), key=lambda i: distance[frontier[i]]))
        if node == goal:
            break
        for other in graph.neighbours(node):
            if (through := distance[node] + graph.lengths[node, other]) < distance[other]:
                distance[other], previous[other] = through, node
                frontier.append(other)
    else:
        return None
    path = [goal]
    while path[-1] != start:
        path.append(previous[path[-1]])
    return np.array(path[::-1]), distance[goal]


if __name__ == "__main__":
    ring = np.roll(np.eye(6), 1, axis=1)
    ring[0, 4] = 2.5
    print(shortest_path(Graph(ring), 0, 5))
    print(shortest_path(Graph(np.triu(ring)), 5, 0))
