"""Markov chains over finitely many states, the hidden part of a hidden Markov model."""

from typing import Any

from tensorlib import tensor as pt
from tensorlib.distributions.base import Alternative, Distribution, Shape
from tensorlib.distributions.categorical import Categorical
from tensorlib.distributions.constraints import Each, Range, real_vector, simplex
from tensorlib.distributions.numerics import last_length, log_flat_at_zero
from tensorlib.distributions.timeseries import Series
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable as V
from tensorlib.ops.scan import loop
from tensorlib.ops.shape import broadcast, iota, length
from tensorlib.random import RandomStream
from tensorlib.tensor.special import softmax


def _rows_of(table: V, states: V) -> tuple[V, ...]:
    """Indices that pick from each matrix in `table` the rows for `states`, batch axes last."""
    batch = table.ndim - 2
    return *(iota(length(table, axis), batch - 1 - axis) for axis in range(batch)), states


class DiscreteMarkovChain(Series):
    """States from 0 up, in which `P[i, j]` is the probability that `j` follows `i`.

    `logit_P` gives each row as its softmax instead. The first state comes from `init_dist`, by
    default uniform, and `steps` more follow. As a parameter, the chain is summed out by the forward
    algorithm wherever each observation depends on one state, or on two neighbours.
    """

    parameters = {"P": simplex}
    alternatives = (Alternative(lambda logit_P: {"P": softmax(logit_P, -1)}, logit_P=real_vector),)

    def __init__(
        self, P: Any = None, logit_P: Any = None, steps: Any = None, init_dist: Any = None
    ) -> None:
        super().__init__(P=P, logit_P=logit_P)
        (table,) = self.arguments
        if table.ndim < 2 or len({*table.type.shape[-2:]} - {None}) > 1:
            raise ShapeError(
                f"{self.family}: P needs a row and a column for each state, but has the shape "
                f"{table.type.shape}."
            )
        count = last_length(table)
        self.require(pt.eq(table.shape[-2], count), "P must be square, but is {}", table)
        first = Categorical(pt.ones(length(table, -1)) / count) if init_dist is None else init_dist
        self.init_dist: Distribution = self.include(first, "init_dist")
        if self.init_dist.event_ndim or not self.init_dist.support.integer:
            raise TypeError(
                f"{self.family}: init_dist must give one integer, as Categorical does, unlike "
                f"{init_dist!r}."
            )
        self.batch_shape = self.join_shapes([self.batch_shape[:-1], self.init_dist.batch_shape])
        self.support = Each(Range(0, count - 1, integer=True))
        self._set_steps(steps)

    def log_density(self, x: V, P: V) -> V:
        x = self._time_first(x)
        states = pt.clip(x.astype("int64"), 0, length(P, -1) - 1)
        moves = log_flat_at_zero(P)[(*_rows_of(P, states[:-1]), states[1:])]
        return self.init_dist.density(x[0]) + moves.sum(axis=0)

    def _path(self, first: V, P: V, size: Shape, choose: Any, noise: list[V]) -> V:
        """The states that follow `first`, where `choose` picks one from a row of `P` and noise."""

        def step(states: list[V], rows: list[V]) -> Any:
            state = choose(P[_rows_of(P, states[0])], *rows)
            return [state], [state]

        first = broadcast(first.astype("int64"), size)
        _, (later,) = loop(step, self.event_shape[0] - 1, [first], noise)
        later = later.reshape((self.event_shape[0] - 1, *size))
        return self._time_last(pt.concatenate([first[None], later]))

    def sample(self, srng: RandomStream, size: Shape, P: V) -> V:
        def choose(row: V, uniform: V) -> V:
            totals = row.cumsum(axis=-1)
            return (totals[..., :-1] <= uniform[..., None] * totals[..., -1:]).sum(axis=-1)

        uniform = srng.uniform(size=(self.event_shape[0] - 1, *size))
        return self._path(self.init_dist.draw(srng, size), P, size, choose, [uniform])

    def typical(self, P: V) -> V:
        first = self.init_dist.starting_point(self.batch_shape)
        return self._path(first, P, self.batch_shape, lambda row: row.argmax(axis=-1), [])
