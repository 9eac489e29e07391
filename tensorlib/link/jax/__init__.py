"""The JAX linker: one jitted function for each set of lengths."""

from tensorlib.errors import BackendUnavailableError

try:
    import jax  # noqa: F401
except ImportError as error:
    raise BackendUnavailableError(
        "JAX mode needs JAX: install the extra (`pip install '.[jax]'` in tensorlib's folder), "
        "or use mode='NUMBA'."
    ) from error

# Importing these fills the registry.
from tensorlib.link.jax import (  # noqa: F401
    arrays,
    elementwise,
    elimination,
    fourier,
    linalg,
    products,
    random,
    special,
)
from tensorlib.link.jax.executable import JaxExecutable

__all__ = ["JaxExecutable"]
