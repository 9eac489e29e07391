"""The arguments of `sample` that decide what is drawn and kept."""

from __future__ import annotations

import numbers
from dataclasses import dataclass

__all__ = ["Settings", "checked_count"]

METRICS = ("auto", "diagonal", "low_rank", "dense")
_DEEPEST_TREE = 30  # A billion gradients for one draw; JAX counts them in 32 bits.


def checked_count(name: str, value: object, least: int) -> int:
    """`value` as an int, or an error that names the argument."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"sample: {name} must be an integer, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"sample: {name} must be at least {least}, not {value}.")
    return int(value)


@dataclass
class Settings:
    """The settings of a run, checked on creation. A store resumes only with the same ones."""

    draws: int = 1000
    tune: int = 1000
    chains: int = 4
    thin: int = 1
    max_treedepth: int = 10
    target_accept: float = 0.8
    metric: str = "auto"
    var_names: list[str] | None = None
    log_likelihood: bool = False

    def __post_init__(self) -> None:
        self.tune = checked_count("tune", self.tune, 0)
        for name in ("draws", "chains", "thin", "max_treedepth"):
            setattr(self, name, checked_count(name, getattr(self, name), 1))
        if self.thin > self.draws:
            raise ValueError(
                f"sample: thin={self.thin} would keep none of draws={self.draws}; lower it."
            )
        if self.max_treedepth > _DEEPEST_TREE:
            raise ValueError(
                f"sample: max_treedepth must be at most {_DEEPEST_TREE}, not {self.max_treedepth}; "
                "a draw takes up to 2**max_treedepth gradients."
            )
        if not isinstance(self.target_accept, numbers.Real) or not 0 < self.target_accept < 1:
            raise ValueError(
                f"sample: target_accept must lie between 0 and 1, not {self.target_accept!r}."
            )
        if self.metric not in METRICS:
            raise ValueError(f"sample: metric must be one of {METRICS}, not {self.metric!r}.")
        self.target_accept = float(self.target_accept)
        self.log_likelihood = bool(self.log_likelihood)

    @property
    def iterations(self) -> int:
        """The length of a chain, warm-up included."""
        return self.tune + self.draws

    def kept(self, iterations: int) -> int:
        """How many draws the trace holds of a chain that has come this far."""
        return max(0, iterations - self.tune) // self.thin
