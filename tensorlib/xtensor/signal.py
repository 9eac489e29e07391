"""Convolution along named dims."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorlib import signal
from tensorlib.xtensor.alignment import along_core_dims
from tensorlib.xtensor.type import XTensorVariable, as_dims

__all__ = ["convolve1d"]


def convolve1d(in1: Any, in2: Any, mode: str = "full", *, dims: Sequence[str]) -> XTensorVariable:
    """`signal.convolve1d` along a dim of `in1`, which the result has too, and another of `in2`."""
    if len(names := as_dims(dims, owner="convolve1d")) != 2:
        raise ValueError(f"convolve1d needs a dim of {in1} and one of {in2}, not {dims}.")
    function = partial(signal.convolve1d, mode=mode)
    return along_core_dims(function, [in1, in2], [names[:1], names[1:]], names[:1])
