"""How the fast samplers hold an image and name its random numbers. `tuned.cu` follows the same rules.

The image gets a margin of zeros and is split into a plane for each colour: padded pixel (y, x) is
`planes[(y + x) % 2, y, x // 2]`. Iteration i redraws plane i % 2.

A draw inverts the distribution function at a uniform of 23 bits. The first 8 are the site's byte of
Philox4x32-10 at the counter (group, row, i), and the rest come from (column, row, i + 2**63). No generator
has a state, so a site can be drawn twice, by any thread on any device, with the same result.
"""

import numpy as np
from numpy.typing import NDArray

MARGIN = 16
GROUP = 16
"""Sites of a plane's row that share one Philox call."""


def plane_shape(height: int, width: int) -> tuple[int, int]:
    """The smallest plane that holds an image and its margin in whole groups."""
    return height + 2 * MARGIN, -(-(width + 2 * MARGIN) // (2 * GROUP)) * GROUP


def split(image: NDArray, shape: tuple[int, int]) -> NDArray:
    padded = np.zeros((shape[0], 2 * shape[1]), image.dtype)
    padded[MARGIN : MARGIN + image.shape[0], MARGIN : MARGIN + image.shape[1]] = image
    planes = np.empty((2, *shape), image.dtype)
    for colour in (0, 1):
        for row in (0, 1):
            planes[colour, row::2] = padded[row::2, (row + colour) % 2 :: 2]
    return planes


def philox_key(seed: int) -> NDArray:
    return np.random.SeedSequence(seed, spawn_key=(1,)).generate_state(2, np.uint32)
