"""The processor that code is generated for."""

import os
from functools import cache
from typing import NamedTuple

from numpy._core._multiarray_umath import __cpu_features__

from tensorlib import system


class Target(NamedTuple):
    """A processor family and its instruction set extensions.

    `features` is empty for code that runs on any processor of the family.
    """

    machine: str
    features: frozenset[str]

    @property
    def has_avx2(self) -> bool:
        return {"AVX2", "FMA3"} <= self.features

    @property
    def has_avx512(self) -> bool:
        return {"AVX512F", "AVX512DQ", "AVX512BW", "AVX512VL"} <= self.features

    @property
    def has_fma(self) -> bool:
        return self.has_avx2 or self.machine == "aarch64"

    @property
    def lanes(self) -> int:
        """The number of doubles in one SIMD register."""
        return 8 if self.has_avx512 else 4 if self.has_avx2 else 2


def current_target() -> Target:
    """This processor, or less of it if the environment has `TENSORLIB_CPU`.

    "generic" is the baseline of the processor's family, and "avx2" does without AVX-512.
    """
    return _target(os.environ.get("TENSORLIB_CPU"))


@cache
def _target(limit: str | None) -> Target:
    present = {name for name, has in __cpu_features__.items() if has and limit != "generic"}
    if limit == "avx2":
        present = {name for name in present if not name.startswith("AVX512")}
    return Target(system.architecture(), frozenset(present))
