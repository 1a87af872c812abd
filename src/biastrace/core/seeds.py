"""Independent random streams, each named by what it is for."""

import hashlib
import json

import numpy as np


def derive_seed(*parts: str | int) -> int:
    """A 63-bit seed that depends on `parts` alone, on any machine."""
    digest = hashlib.sha256(json.dumps(parts).encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 1


def random_stream(*parts: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*parts))
