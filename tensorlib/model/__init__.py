"""Models, and the densities that samplers consume."""

from tensorlib.model.density import Density
from tensorlib.model.model import Model, as_model

__all__ = ["Density", "Model", "as_model"]
