"""The distributions of `tensorlib.random`, for named tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorlib import random
from tensorlib.random.classes import GammaRV, IntegersRV  # type: ignore[attr-defined]
from tensorlib.random.op import RandomVariable, as_parameter
from tensorlib.xtensor.alignment import arranged, dim_lengths, split_core_dims
from tensorlib.xtensor.type import as_dims, as_xtensor, named

_SAME_OP = """
    bernoulli beta betabinom binomial categorical cauchy chisquare dirichlet exponential gengamma
    geometric gumbel halfcauchy halfnormal hypergeometric invgamma laplace logistic lognormal
    multinomial nbinom negative_binomial normal pareto poisson rayleigh standard_normal t triangular
    truncexpon uniform vonmises wald weibull
""".split()  # noqa: SIM905

__all__ = ["as_xrv", "gamma", "integers", "multivariate_normal"]
__all__ += _SAME_OP


def _as_named(x: Any) -> Any:
    return named(as_parameter(x), ()) if type(x) is float else x


def as_xrv(
    core_op: RandomVariable,
    core_inps_dims_map: Sequence[Sequence[int]] | None = None,
    core_out_dims_map: Sequence[int] | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """A `RandomVariable` as a function of named tensors.

    The maps say which of a call's `core_dims` each parameter has, and which the result has. By
    default each has the first few, as many as the signature gives it.
    """
    inputs = core_inps_dims_map or [range(ndim) for ndim in core_op.ndims_params]
    output = range(core_op.ndim_supp) if core_out_dims_map is None else core_out_dims_map
    needed = max((at + 1 for places in (*inputs, output) for at in places), default=0)

    def draw(
        *params: Any,
        core_dims: Any = None,
        extra_dims: Mapping[str, Any] | None = None,
        rng: Any = None,
        return_next_rng: bool = False,
        **options: Any,
    ) -> Any:
        """Draws from the distribution of `random` with this name, whose parameters are positional.

        `core_dims` names the axes of one draw. `extra_dims` gives the lengths of new dims, which
        come first, and along which the draws are independent.
        """
        core, extra = as_dims(core_dims or ()), extra_dims or {}
        if len(core) != needed:
            raise ValueError(f"{core_op} needs {needed} core_dims, but got {core}.")
        if len(params) > len(inputs):
            raise TypeError(f"{core_op} takes {len(inputs)} parameters, but got {len(params)}.")
        cores = [tuple(core[at] for at in places) for places in inputs[: len(params)]]
        xs, batch = split_core_dims([*map(_as_named, params)], cores)
        next_rng, values = core_op(
            *(arranged(x, (*batch, *own)) for x, own in zip(xs, cores, strict=True)),
            size=[*extra.values(), *dim_lengths(xs, batch)] if extra else None,
            rng=rng,
            return_next_rng=True,
            **options,
        )
        result = named(values, (*extra, *batch, *(core[at] for at in output)))
        return (next_rng, result) if return_next_rng else result

    draw.__name__ = draw.__qualname__ = name or str(core_op)
    return draw


globals().update({name: as_xrv(getattr(random, name)) for name in _SAME_OP})
integers = as_xrv(IntegersRV())
# As in PyTensor, its second parameter is the scale, whereas that of `random.gamma` is the rate.
gamma = as_xrv(GammaRV())


def multivariate_normal(mean: Any, cov: Any, *, core_dims: Sequence[str], **options: Any) -> Any:
    """Normal vectors. `core_dims` are the two dims of `cov`, and the result has that of `mean`."""
    mean, core = as_xtensor(mean), as_dims(core_dims)
    core = core if not core or core[0] in mean.dims else core[::-1]
    return as_xrv(random.multivariate_normal)(mean, cov, core_dims=core, **options)
