"""From the user's `seed` to the key of each chain's random numbers."""

from typing import Any

import numpy as np

__all__ = ["chain_keys", "successive_keys"]


def chain_keys(seed: Any, chains: int) -> list[int]:
    """A key for each chain. A sequence with an entry for each seeds them one by one."""
    try:
        if np.shape(seed) == (chains,):
            # Chains that are given the same seed take successive keys, so they stay independent.
            generators = {each: np.random.default_rng(each) for each in seed}
            return [int(generators[each].integers(2**63)) for each in seed]
        return successive_keys(seed, chains)
    except (TypeError, ValueError):
        raise ValueError(
            "sample: seed must be a non-negative integer, one for each chain, a Generator or None, "
            f"not {seed!r}."
        ) from None


def successive_keys(seed: Any, chains: int) -> list[int]:
    """Keys from one generator, which the whole of `seed` initialises."""
    return np.random.default_rng(seed).integers(2**63, size=chains).tolist()
