"""Running a model forwards, from its priors or from the draws in a trace."""

import dataclasses
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorlib.compile.sharedvalue import shared
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable
from tensorlib.graph.traversal import ancestors
from tensorlib.model.data import check_lengths, dim_lengths, stale_data
from tensorlib.model.joint import Joint, generators, naming, select
from tensorlib.model.model import as_joint
from tensorlib.model.rows import ForEachRow
from tensorlib.ops.scalar import isnan
from tensorlib.random.stream import RandomStream
from tensorlib.sampling.diagnostics import SamplingWarning
from tensorlib.sampling.fitted import fitted_draws, posterior_of
from tensorlib.sampling.on_demand import Formulas, too_large
from tensorlib.sampling.settings import checked_count
from tensorlib.sampling.spelling import accepts_pymc_spelling
from tensorlib.sampling.trace import build_trace

__all__ = ["compute_log_likelihood", "sample_posterior_predictive", "sample_prior_predictive"]

Seed = int | np.random.Generator | None

# Each function has a stream of its own, so that one seed can serve them all and `sample` too.
_PRIOR_STREAM, _POSTERIOR_STREAM = 1, 2


@accepts_pymc_spelling("draws", "model", "var_names", "random_seed")
def sample_prior_predictive(
    model: Any = None,
    draws: int = 500,
    seed: Seed = None,
    *,
    var_names: Iterable[str] | None = None,
    mode: Any = None,
) -> Any:
    """Draw parameters from their priors, and observations given those.

    The trace has one chain. Its `prior` holds parameters and tracked values, and its
    `prior_predictive` observations: all of them, or those in `var_names`.
    """
    joint, count = as_joint(model), checked_count("draws", draws, 1)
    wanted = select(_values(joint), var_names, "variable")
    drawn = _needed(joint, wanted, given=())
    # A transform may cover only a part of the support. Each flag says that a draw fell outside it.
    flags = {p: isnan(p.inverse).any() for name, p in joint.parameters.items() if name in drawn}
    key = _key(seed, _PRIOR_STREAM)
    results = _simulate(joint, {**wanted, **flags}, drawn, {}, (1, count), key, mode)
    ignored = [f"the transform of {p.value.name!r}" for p in flags if results.pop(p).any()]
    if ignored := ignored + [f"the potential {name!r}" for name in joint.potentials]:
        message = f"Prior draws follow the distributions alone, and ignore {', '.join(ignored)}."
        warnings.warn(message, SamplingWarning, stacklevel=3)
    observed = {name: results.pop(name) for name in joint.observations if name in results}
    return _trace(joint, {"prior": results, "prior_predictive": observed}, {})


@accepts_pymc_spelling("trace", "model", "var_names")
def sample_posterior_predictive(
    model: Any = None,
    trace: Any = None,
    seed: Seed = None,
    *,
    var_names: Iterable[str] | None = None,
    new: Iterable[str] = (),
    mode: Any = None,
) -> Any:
    """Draw observations at the model's present data, once for each draw in `trace`.

    The result is a new trace, whose `posterior_predictive` holds every observed variable, or the
    `var_names`. Tracked values among those are computed afresh, so they too follow `set_data`.
    Draws are matched to the model's groups by their labels. As in PyMC, the trace may come first,
    and `model` is by default that of the enclosing `with pm.Model()`.

    The parameters named in `new`, such as the effects of groups that were declared after fitting,
    are drawn from their distributions instead of being read from the trace, and kept by default.
    """
    joint = as_joint(model)
    unseen = select(joint.parameters, new, "parameter")
    names = [*unseen, *joint.observations] if var_names is None else var_names
    if not (wanted := select(_values(joint), names, "variable")):
        raise ValueError(
            "There is nothing to predict: declare an observed variable, or name tracked values "
            "in var_names."
        )
    posterior, fitted = posterior_of(trace), joint.parameters.keys() - unseen.keys()
    needed = _needed(joint, wanted, given=fitted)
    given = fitted_draws(joint, [name for name in needed if name in fitted], posterior)
    drawn = [name for name in needed if name not in given]
    key = _key(seed, _POSTERIOR_STREAM)
    results = _simulate(joint, wanted, drawn, given, _leading(posterior), key, mode)
    return _trace(joint, {"posterior_predictive": results}, _labels(posterior))


@accepts_pymc_spelling("trace")
def compute_log_likelihood(
    model: Any = None,
    trace: Any = None,
    *,
    var_names: Iterable[str] | None = None,
    mode: Any = None,
) -> Any:
    """The log-density of each observation, at the present data, for each draw in `trace`.

    The result is a new trace, whose `log_likelihood` holds every observed variable, or the
    `var_names`. For `arviz.loo`, put that group into `trace`.
    """
    joint, posterior = as_joint(model), posterior_of(trace)
    if not (names := select(joint.observations, var_names, "observed variable")):
        raise ValueError("There is no likelihood to compute: declare an observed variable.")
    terms = joint.terms
    wanted = {name: terms[name].logp for name in names}
    needed = _needed(joint, wanted, given=joint.variables)
    given = fitted_draws(joint, [name for name in joint.parameters if name in needed], posterior)
    results = _simulate(joint, wanted, [], given, _leading(posterior), 0, mode)
    # A vector or a series has one term, so the dims of its elements are not among the axes.
    dims = {name: joint.dims.get(name, ())[: x.ndim - 2] for name, x in results.items()}
    check_lengths(dataclasses.replace(joint, dims=joint.dims | dims), results, leading=2)
    return build_trace({"log_likelihood": results}, joint.dims, joint.coords | _labels(posterior))


def _key(seed: Seed, stream: int) -> int:
    entropy = int(np.random.default_rng(seed).integers(2**63))
    sequence = np.random.SeedSequence(entropy, spawn_key=[stream])
    return int(np.random.default_rng(sequence).integers(2**63))


def _values(joint: Joint) -> dict[str, Variable]:
    return {name: variable.value for name, variable in joint.variables.items()} | joint.tracked


def _needed(joint: Joint, wanted: Mapping[str, Variable], given: Iterable[str]) -> list[str]:
    """The variables that `wanted` come from, in order, not looking behind those `given`."""
    stops = {variable.value for variable in joint.variables.values()}
    reached, needed = set(ancestors(wanted.values(), stops)), []
    terms = joint.terms
    for name, variable in reversed(joint.variables.items()):
        if variable.value in reached:
            needed.append(name)
            if name not in given and variable.draw:
                reached.update(ancestors([terms[name].logp], stops))
    return needed[::-1]


def _simulate(
    joint: Joint,
    wanted: Mapping[Any, Variable],
    drawn: Sequence[str],
    given: Mapping[str, np.ndarray],
    leading: tuple[int, ...],
    key: int,
    mode: Any,
) -> dict[Any, Any]:
    """The `wanted` values for each draw. An error names the first variable that raises it."""
    seeds = (np.arange(math.prod(leading), dtype=np.uint64) + key).reshape(leading)
    try:
        return _Step(joint, wanted, drawn, list(given), key).for_each_draw(given, seeds, mode)
    except ValueError as error:
        failure = error
    failure.add_note(
        "An array whose length is to change must be declared with `Model.data`."
        if isinstance(failure, ShapeError)
        else "Look for NaN in the data, and for priors so wide that they give extreme values."
    )
    # With the same seed, the draws up to any one variable are the same again.
    suspects = {name: drawn[: at + 1] for at, name in enumerate(drawn)}
    for name, earlier in (suspects | {k: drawn for k in wanted if k not in suspects}).items():
        value = _values(joint)[name] if name in suspects else wanted[name]
        step = _Step(joint, {name: value}, earlier, list(given), key)
        try:
            step.for_each_draw(given, seeds, mode)
        except ValueError:
            with naming(name):
                raise failure from None
    raise failure


class _Step:
    """The graph of the `wanted` values at one draw of those `given`, with the others `drawn`."""

    def __init__(
        self,
        joint: Joint,
        wanted: Mapping[Any, Variable],
        drawn: Sequence[str],
        given: Sequence[str],
        key: int,
    ) -> None:
        srng = RandomStream(key)
        # As data and not constants, new lengths find the compiled code of the old ones.
        lengths = {dim: shared(np.int64(n), dim) for dim, n in dim_lengths(joint).items()}
        self._draws = {}
        for name in drawn:
            variable = joint.variables[name]
            dims = joint.dims.get(name) or [None] * variable.value.ndim
            with naming(name):
                if variable.draw is None:
                    raise NotImplementedError("it has a log-density only, so it cannot be drawn.")
                self._draws[variable.value] = variable.draw(
                    srng, [lengths.get(dim or "") for dim in dims]
                )
        self._inputs = {name: joint.variables[name].value for name in given}
        self._outputs = {key: self._draws.get(x, x) for key, x in wanted.items()}
        # The seed also decides what the model draws from streams of its own.
        terms = joint.terms
        self._theirs = generators([*wanted.values(), *(terms[name].logp for name in drawn)])
        theirs = set(self._theirs)
        self._ours: list[Any] = [x for x in generators(self._draws.values()) if x not in theirs]

    def for_each_draw(
        self, given: Mapping[str, np.ndarray], seeds: np.ndarray, mode: Any
    ) -> dict[Any, Any]:
        """The values by chain and draw. Those that are too large to hold are computed on demand."""
        graphs = self._draws, self._outputs
        rows = ForEachRow(list(self._inputs.values()), *graphs, mode, self._theirs)
        states = {x: x.get_value() for x in self._ours}
        first = rows(seeds[:1, :1].shape, *(x[:1, :1] for x in given.values()), seeds=seeds[:1, :1])
        for x, state in states.items():  # That draw was only to learn the sizes.
            x.set_value(state)
        if not (lazy := too_large({key: x.nbytes * seeds.size for key, x in first.items()})):
            return rows(seeds.shape, *given.values(), seeds=seeds)
        formulas = Formulas(self._inputs, *graphs, mode, [*self._theirs, *self._ours])
        return formulas.arrays({key: x[0, 0, ...] for key, x in first.items()}, lazy, given, seeds)


def _labels(posterior: Any) -> dict[str, np.ndarray]:
    return {axis: posterior[axis].values for axis in ("chain", "draw")}


def _leading(posterior: Any) -> tuple[int, ...]:
    return tuple(map(len, _labels(posterior).values()))


def _trace(joint: Joint, groups: dict[str, dict[str, np.ndarray]], labels: dict[str, Any]) -> Any:
    drawn = {name: x for arrays in groups.values() for name, x in arrays.items()}
    check_lengths(joint, drawn, leading=2)
    lengths, stale = dim_lengths(joint), stale_data(joint)

    def is_current(name: str, x: np.ndarray) -> bool:
        """Data that `set_data` has left behind do not belong beside the predictions."""
        pairs = zip(joint.dims.get(name, ()), x.shape, strict=False)
        fits_dims = all(lengths.get(dim or "", n) == n for dim, n in pairs)
        source = joint.observations[name].data if name in joint.observations else joint.data[name]
        if not stale.isdisjoint(ancestors([source])):
            return False
        return fits_dims and (name not in drawn or drawn[name].shape[2:] == x.shape)

    given = {"observed_data": joint.observed_data(), "constant_data": joint.constant_data()}
    data = {
        group: {name: x for name, x in arrays.items() if is_current(name, x)}
        for group, arrays in given.items()
    }
    return build_trace(groups | data, joint.dims, joint.coords | labels)
