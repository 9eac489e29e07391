"""Turning transitions into the arrays that a trace keeps, and labelling those."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensorlib.model.data import check_lengths
from tensorlib.sampling.kernel import Kernel
from tensorlib.sampling.settings import Settings
from tensorlib.sampling.target import Wanted
from tensorlib.sampling.trace import build_dataset

if TYPE_CHECKING:
    import xarray

    from tensorlib.model.joint import Joint

__all__ = ["Contents", "Groups", "example_draw", "label", "record", "seed_offsets"]

Groups = dict[str, dict[str, Any]]  # arrays, by group and name


class Contents(NamedTuple):
    """The named values to record, or `None` for all, and whether to add pointwise likelihoods."""

    names: list[str] | None
    likelihood: bool


def record(
    kernel: Kernel,
    positions: np.ndarray,
    logp: np.ndarray,
    info: np.ndarray,
    seeds: Sequence[int] | np.ndarray,
    is_warmup: bool = False,
    contents: Contents | None = None,
) -> Groups:
    """What the trace keeps of some draws. `seeds` decide the tracked values that are random.

    `contents` are by default those that the settings ask for.
    """
    target, settings = kernel.target, kernel.settings
    stats = {name: info[name] for name in kernel.info.names or ()}
    contents = contents or Contents(settings.var_names, settings.log_likelihood)
    with_likelihood = contents.likelihood and not is_warmup
    found = target.record(positions, logp, Wanted(contents.names, with_likelihood, seeds))
    groups = {"posterior": found.posterior, "sample_stats": {"lp": found.lp, **stats}}
    return groups | {"log_likelihood": found.log_likelihood} if with_likelihood else groups


def example_draw(
    kernel: Kernel, position: np.ndarray, seed: int = 0, contents: Contents | None = None
) -> Groups:
    """The record of one draw at `position`, with meaningless statistics."""
    logp, info = np.full(1, np.nan), np.zeros(1, kernel.info)
    return record(kernel, position[None], logp, info, [seed], contents=contents)


def seed_offsets(settings: Settings, count: int, is_warmup: bool) -> range:
    """What the seeds of a chain's first `count` recorded draws add to its key."""
    if is_warmup:  # They count from the end of the run, so that they are not those of kept draws.
        return range(settings.iterations, settings.iterations + count)
    # A draw's seed follows its iteration, so that thinning only leaves draws out.
    return range(settings.thin - 1, count * settings.thin, settings.thin)


def label(
    joint: Joint, settings: Settings, groups: Groups, chains: list[int]
) -> dict[str, xarray.Dataset]:
    """Recorded draws of `chains`, and copies of the model's data, as the groups of a trace."""
    check_lengths(joint, observed := joint.observed_data())
    data = {"observed_data": observed, "constant_data": joint.constant_data()}
    copies = {group: {k: np.array(v) for k, v in data[group].items()} for group in data}
    coords = {**joint.coords, "chain": chains}
    attrs = {"tuning_steps": settings.tune, "thin": settings.thin}
    return {
        group: build_dataset(group, arrays, joint.dims, coords, attrs)
        for group, arrays in (groups | copies).items()
        if arrays
    }
