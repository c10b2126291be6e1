"""Q-learning in a grid world."""

import numpy as np

MOVES = [(-1, 0), (1, 0), (0, -1), (0, 1)]


class Grid:
    def __init__(self, size):
        self.size, self.goal = size, (size - 1, size - 1)
        self.pits = {(1, 1), (2, 3)}

    def reset(self):
        self.state = (0, 0)
        return self.state

    def step(self, action):
        self.state = tuple(
            min(max(p + d, 0), self.size - 1) for p, d in zip(self.state, MOVES[action])
        )
        if self.state in self.pits:
            return self.state, -1, True
        done = self.state == self.goal
        return self.state, 1.0 if done else -0.01, done


def main(size, episodes):
    rng, env = np.random.default_rng(0), Grid(size)
    q, returns = np.zeros((size, size, len(MOVES))), []
    for episode in range(episodes):
        state, done, total = env.reset(), False, 0
        epsilon = max(0.1, 1 - episode / 20)
        while not done:
            action = rng.integers(4) if rng.random() < epsilon else int(np.argmax(q[state]))
            following, reward, done = env.step(action)
            q[state][action] += 0.5 * (
                reward + 0.9 * q[following].max() * (not done) - q[state][action]
            )
            state = following
            total += reward
        returns.append(total)
    return q, np.mean(returns[-10:])


CALLS = [(4, 30), (5, 40)]
