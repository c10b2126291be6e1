"""A discrete-event simulation of a queue with several servers."""

import heapq
from collections import deque

import numpy as np

ARRIVAL, DEPARTURE = 0, 1


def main(servers, customers, arrival_rate=2.0, service_rate=0.9):
    rng = np.random.default_rng(11)
    events, waiting, waits, busy = [], deque(), [], 0
    heapq.heappush(events, (rng.exponential(1 / arrival_rate), ARRIVAL))
    while len(waits) < customers:
        now, kind = heapq.heappop(events)
        if kind == ARRIVAL:
            waiting.append(now)
            heapq.heappush(events, (now + rng.exponential(1 / arrival_rate), ARRIVAL))
        else:
            busy -= 1
        while waiting and busy < servers:
            waits.append(now - waiting.popleft())
            busy += 1
            heapq.heappush(events, (now + rng.exponential(1 / service_rate), DEPARTURE))
    return np.mean(waits), max(waits), sum(w > 0 for w in waits) / len(waits)


CALLS = [(3, 100), (2, 150)]
