"""Random draws. A generator's state goes in as a value, and the next state comes out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorlib.errors import NullTypeGradError
from tensorlib.graph.basic import Apply, Variable
from tensorlib.graph.op import Cotangents, Primitive, dtype_of, insert_axes, is_batched
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.graph.types import RandomGeneratorType
from tensorlib.ops.shape import Length, common_lengths


class Sampler(NamedTuple):
    """One of NumPy's samplers. It trusts its parameters: a bad one may never return."""

    # A letter for each parameter and for the result: `d` is float64 and `q` is int64. A capital
    # is a vector. The length of a vector result is the last of the draw's sizes.
    takes: str
    gives: str
    # `(generator, *parameters, size)`, where that is not the generator's method of the same name.
    reference: Callable[..., np.ndarray] | None = None


def _rows(sample: Callable[..., Any]) -> Callable[..., np.ndarray]:
    """A sampler of one vector at a time. Parameters have a last axis, of length 1 for scalars."""

    def reference(generator: np.random.Generator, *parameters: np.ndarray, size: Any) -> np.ndarray:
        result = np.empty(size, "int64")
        full = [np.broadcast_to(x, size[:-1] + x.shape[-1:]) for x in parameters]
        for at in np.ndindex(size[:-1]):
            result[at] = sample(generator, size[-1], *(x[at] for x in full))
        return result

    return reference


_urn = _rows(lambda g, _, colors, count: g.multivariate_hypergeometric(colors, count.item()))
_subset = _rows(lambda g, count, n: g.choice(n.item(), count, replace=False))

SAMPLERS = {
    "beta": Sampler("dd", "d"),
    "exponential": Sampler("d", "d"),
    "f": Sampler("dd", "d"),
    "gamma": Sampler("dd", "d"),
    "gumbel": Sampler("dd", "d"),
    "laplace": Sampler("dd", "d"),
    "logistic": Sampler("dd", "d"),
    "lognormal": Sampler("dd", "d"),
    "noncentral_chisquare": Sampler("dd", "d"),
    "noncentral_f": Sampler("ddd", "d"),
    "normal": Sampler("dd", "d"),
    "pareto": Sampler("d", "d"),
    "power": Sampler("d", "d"),
    "standard_cauchy": Sampler("", "d"),
    "standard_t": Sampler("d", "d"),
    "triangular": Sampler("ddd", "d"),
    "uniform": Sampler("dd", "d"),
    "vonmises": Sampler("dd", "d"),
    "wald": Sampler("dd", "d"),
    "weibull": Sampler("d", "d"),
    "binomial": Sampler("qd", "q"),
    "geometric": Sampler("d", "q"),
    "hypergeometric": Sampler("qqq", "q"),
    "integers": Sampler(
        "qq", "q", lambda g, low, top, size: g.integers(low, top, size, "int64", True)
    ),
    "logseries": Sampler("d", "q"),
    "negative_binomial": Sampler("dd", "q"),
    "poisson": Sampler("d", "q"),
    "zipf": Sampler("d", "q"),
    "multinomial": Sampler("qD", "Q", lambda g, n, p, size: g.multinomial(n, p, size[:-1])),
    "multivariate_hypergeometric": Sampler(
        "Qq", "Q", lambda g, colors, count, size: _urn(g, colors, count[..., None], size=size)
    ),
    "permutation": Sampler(
        "", "Q", lambda g, size: g.permuted(np.broadcast_to(np.arange(size[-1]), size), axis=-1)
    ),
    # Distinct integers below a bound, and distinct positions in a vector of probabilities.
    "subset": Sampler("q", "Q", lambda g, n, size: _subset(g, n[..., None], size=size)),
    "weighted_subset": Sampler(
        "D", "Q", _rows(lambda g, count, p: g.choice(len(p), count, replace=False, p=p))
    ),
}

DTYPES = {"d": "float64", "q": "int64"}


def no_gradient(op: Any) -> NullTypeGradError:
    return NullTypeGradError(
        f"A draw from {op} has no gradient in its parameters. Write it as a function of "
        "noise, as in loc + scale * normal(), or wrap it in disconnected_grad."
    )


def fitted_batch(
    shapes: StaticShapes, parameters: Sequence[Variable], cores: Sequence[int], batch: Shape
) -> Shape:
    """Require that each parameter, but for its last `cores[i]` axes, broadcasts to `batch`."""
    for x, core in zip(parameters, cores, strict=True):
        batch = shapes.fit(x, batch + shapes.of(x)[x.ndim - core :])[: len(batch)]
    return batch


def batched_parameters(
    olds: Sequence[Variable], news: Sequence[Variable], cores: Sequence[int], rank: int, depth: int
) -> tuple[list[Length], list[Variable]]:
    """The `rank` lengths that batching adds to a size of `depth`, and parameters that fit both."""
    batched = [new for old, new in zip(olds, news, strict=True) if new.ndim > old.ndim]
    aligned = [
        insert_axes(new, rank, depth + core - old.ndim) if new.ndim > old.ndim else new
        for old, new, core in zip(olds, news, cores, strict=True)
    ]
    return common_lengths(batched, rank), aligned


class RandomOp(Primitive):
    """`op(generator, *parameters, *sizes)` gives `(next_generator, values)`.

    Apart from its last `cores[i]` axes, each parameter broadcasts to the first of the sizes.
    """

    @property
    def cores(self) -> Sequence[int]:
        raise NotImplementedError

    @property
    def n_operands(self) -> int:  # type: ignore[override]
        return 1 + len(self.cores)

    def split(self, inputs: Sequence[Any]) -> tuple[Any, Sequence[Any], Sequence[Any]]:
        """The generator, the parameters and the sizes."""
        return inputs[0], inputs[1 : self.n_operands], inputs[self.n_operands :]

    def batch_rank(self, sizes: Sequence[Any]) -> int:
        """How many of the sizes count independent draws."""
        return len(sizes)

    def vjp(self, cotangents: Any, outputs: Any, *inputs: Variable) -> Cotangents:
        raise no_gradient(self)

    def batch(self, node: Apply, operands: list[Variable], rank: int, *sizes: Variable) -> Any:
        generator, *parameters = operands
        if is_batched(node, operands)[0]:
            return None
        batch, aligned = batched_parameters(
            self.split(node.inputs)[1], parameters, self.cores, rank, self.batch_rank(sizes)
        )
        return self.make_node(generator, *aligned, *batch, *sizes).outputs


@dataclass(frozen=True, eq=False, repr=False)
class Draw(RandomOp):
    """Values from a row of `SAMPLERS`, drawn in row-major order, in the shape of the sizes."""

    sampler: str

    def __str__(self) -> str:
        return f"draw_{self.sampler}"

    @property
    def row(self) -> Sampler:
        return SAMPLERS[self.sampler]

    @property
    def cores(self) -> Sequence[int]:
        return [1 if letter.isupper() else 0 for letter in self.row.takes]

    def batch_rank(self, sizes: Sequence[Any]) -> int:
        return len(sizes) - 1 if self.row.gives.isupper() else len(sizes)

    def dtypes(self, generator: Variable, *others: Variable) -> list[Any]:
        return [dtype_of(generator), DTYPES[self.row.gives.lower()]]

    def extents(self, shapes: StaticShapes, *inputs: Variable) -> list[Shape]:
        generator, parameters, sizes = self.split(inputs)
        shape, rank = shapes.sizes(sizes), self.batch_rank(sizes)
        batch = fitted_batch(shapes, parameters, self.cores, shape[:rank])
        return [shapes.of(generator), batch + shape[rank:]]

    def evaluate(self, *inputs: np.ndarray) -> list[np.ndarray]:
        state, parameters, sizes = self.split(inputs)
        generator = RandomGeneratorType().export(state)
        sample = self.row.reference or getattr(np.random.Generator, self.sampler)
        # Adding zero turns -0.0, which NumPy takes for a negative number, into 0.0.
        values = sample(
            generator, *(np.asarray(x + 0) for x in parameters), size=(*map(int, sizes),)
        )
        return [RandomGeneratorType().filter(generator), values]
