"""Convolutions, carry-over and saturation."""

from tensorlib.signal.adstock import delayed_adstock, geometric_adstock, weibull_adstock
from tensorlib.signal.convolution import convolve1d, convolve2d
from tensorlib.signal.saturation import hill_function, logistic_saturation, michaelis_menten

__all__ = [
    "convolve1d",
    "convolve2d",
    "delayed_adstock",
    "geometric_adstock",
    "hill_function",
    "logistic_saturation",
    "michaelis_menten",
    "weibull_adstock",
]
