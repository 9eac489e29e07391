"""The No-U-Turn sampler: its transition in Numba and in JAX, its warm-up, and its warnings."""
