"""The programs of `run_data.py`. They use the standard library alone, so that PyPy can run them.

Run as a script with a program's name, this prints its result and its time once it is warm.
"""

import heapq
import json
import statistics
import sys
import time
from collections import defaultdict, deque
from dataclasses import dataclass


class Lottery:
    def __init__(self):
        self.state = 12345

    def below(self, bound):
        self.state = self.state * 48271 % 2147483647
        return self.state % bound


class Node:
    def __init__(self, key):
        self.key, self.left, self.right = key, None, None


def insert(node, key):
    if node is None:
        return Node(key)
    if key < node.key:
        node.left = insert(node.left, key)
    elif key > node.key:
        node.right = insert(node.right, key)
    return node


def height(node):
    return 0 if node is None else 1 + max(height(node.left), height(node.right))


def search_tree(count):
    lottery, root = Lottery(), None
    for _ in range(count):
        root = insert(root, lottery.below(10 * count))
    return height(root)


def shortest_paths(count):
    lottery, roads = Lottery(), defaultdict(list)
    for town in range(count):
        for _ in range(4):
            roads[town].append((lottery.below(count), 1 + lottery.below(99)))
    distances, waiting = {}, [(0, 0)]
    while waiting:
        distance, town = heapq.heappop(waiting)
        if town not in distances:
            distances[town] = distance
            for other, length in roads[town]:
                heapq.heappush(waiting, (distance + length, other))
    return sum(distances.values())


def flood(side):
    seen, waiting = {(0, 0)}, deque([(0, 0)])
    while waiting:
        x, y = waiting.popleft()
        for cell in (x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1):
            is_open = 0 <= cell[0] < side and 0 <= cell[1] < side and cell[0] * cell[1] % 7 != 3
            if is_open and cell not in seen:
                seen.add(cell)
                waiting.append(cell)
    return len(seen)


@dataclass
class Animal:
    place: float
    energy: float


def herd(steps):
    lottery, animals = Lottery(), [Animal(0.0, 5.0)]
    for _ in range(steps):
        born = []
        for animal in animals:
            animal.place += lottery.below(3) - 1
            animal.energy += lottery.below(100) / 50 - len(animals) / 1000
            if animal.energy > 10:
                animal.energy /= 2
                born.append(Animal(animal.place, animal.energy))
        animals = [animal for animal in animals if animal.energy > 0] + born
    return len(animals)


def prose(words):
    lottery = Lottery()
    return " ".join(f"w{lottery.below(1 + lottery.below(5000))}" for _ in range(words))


def word_counts(words):
    counts = {}
    for word in prose(words).split():
        counts[word] = counts.get(word, 0) + 1
    return max(counts.values())


def compress(words):
    codes, phrase, length = {}, "", 0
    for character in prose(words):
        phrase += character
        if phrase not in codes:
            codes[phrase] = len(codes)
            phrase, length = "", length + 1
    return length


PROGRAMS = {
    "search tree": (search_tree, 50_000),
    "shortest paths": (shortest_paths, 30_000),
    "flood fill": (flood, 300),
    "herd of agents": (herd, 200),
    "word counts": (word_counts, 150_000),
    "LZ78 compression": (compress, 50_000),
}
"""The function to call, and its argument."""

if __name__ == "__main__":
    function, size = PROGRAMS[sys.argv[1]]
    times = []
    for _ in range(12):
        start = time.perf_counter()
        result = function(size)
        times.append(time.perf_counter() - start)
    print(json.dumps([result, statistics.median(times[5:])]))
