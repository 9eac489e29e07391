"""Convolutions and carry-over."""

from tensorlib.signal.adstock import delayed_adstock, geometric_adstock, weibull_adstock
from tensorlib.signal.convolution import convolve1d, convolve2d

__all__ = ["convolve1d", "convolve2d", "delayed_adstock", "geometric_adstock", "weibull_adstock"]
