"""The JAX linker."""
