"""Random probes."""

import numpy as np

_SIGNS = 2.0 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1) - 1  # of each byte's bits


def random_signs(size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """A block of Rademacher probes, which estimate a trace with the least variance."""
    octets = rng.bit_generator.random_raw(size * count // 32 + 1).astype(np.uint32).view(np.uint8)
    return _SIGNS.take(octets, axis=0).ravel()[: size * count].reshape(size, count)
