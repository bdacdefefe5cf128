"""Synthetic tokens that can be learnt: a seeded Markov chain whose word frequencies follow Zipf's law."""

import numpy as np
from numpy.typing import NDArray

FOLLOWS = 0.5  # how often a token is followed by its own successor, and not by a fresh draw


def markov_rows(rows: int, length: int, vocab: int, seed: int = 0) -> NDArray[np.int64]:
    random = np.random.default_rng(seed)

    def draw(*shape: int) -> NDArray[np.int64]:
        # The logarithm is uniform, so token k has a chance near 1/k.
        return ((vocab + 1.0) ** random.random(shape)).astype(np.int64).clip(max=vocab) - 1

    successor, tokens = draw(vocab), draw(length, rows)
    follows = random.random((length, rows)) < FOLLOWS
    for position in range(1, length):
        np.copyto(tokens[position], successor[tokens[position - 1]], where=follows[position])
    return np.ascontiguousarray(tokens.T)
