"""The classes of the distributions' ops, under PyTensor's names: `NormalRV` is that of `normal`."""

from typing import Any

import numpy as np

from tensorlib.random import basic as basic  # It makes the classes.
from tensorlib.random import variate
from tensorlib.random.op import RandomVariable

__all__ = ["ScipyRandomVariable"]


class ScipyRandomVariable(RandomVariable):
    """A base class for distributions that define `rng_fn_scipy` in place of `rng_fn`."""

    rng_fn_scipy: Any

    def rng_fn(self, rng: np.random.Generator, *args: Any) -> Any:
        """Call `rng_fn_scipy`, and restore the axes of length 1 that SciPy drops."""
        *parameters, size = args
        values = self.rng_fn_scipy(rng, *args)
        if self.ndim_supp:
            return values
        return np.reshape(values, np.broadcast(0, *parameters).shape if size is None else size)


for _name in variate.CLASS_NAMES.values():
    globals()[_name] = getattr(variate, _name)
    __all__.append(_name)
