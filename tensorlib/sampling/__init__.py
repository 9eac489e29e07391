"""Drawing from a model: NUTS, predictive draws and the traces that hold them."""

from tensorlib.sampling.diagnostics import SamplingWarning
from tensorlib.sampling.mcmc import sample

__all__ = ["SamplingWarning", "sample"]
