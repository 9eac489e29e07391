"""`CompileRequest`: a graph, and what a linker is to make of it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

from tensorlib.graph.basic import Variable
from tensorlib.graph.subgraph import Graph
from tensorlib.pickling import Picklable


@dataclass(frozen=True)
class CompileRequest(Picklable, group="function"):
    """What a linker is asked to compile.

    The compiler applies the options itself, so that code found in the cache skips their work too.

    Attributes:
        graph: The user's graph.
        n_data: How many of the last inputs seldom change. Work on those alone may be kept.
        gradient: Whether the one output, a scalar, is followed by its gradient in each other input.
        flat: Whether those inputs come as one float64 vector. Any gradients then go as another.
        inexact: Whether one result that is not finite may become another, and rounding may change
            where that does no harm, as a sampler allows.
        c_entry: Whether native code also gets the C signature that samplers call. It needs
            `gradient` and `flat`.
        profile: Whether the code times its loops.
    """

    graph: Graph
    n_data: int = 0
    gradient: bool = False
    flat: bool = False
    inexact: bool = False
    c_entry: bool = False
    profile: bool = False

    @classmethod
    def for_sampler(cls, graph: Graph, n_data: int) -> "CompileRequest":
        """The request for a log-density, with all that a gradient-based sampler wants of it."""
        return cls(graph, n_data, gradient=True, flat=True, inexact=True, c_entry=True)

    @property
    def options(self) -> tuple[int, ...]:
        """All but the graph, for a cache key."""
        return tuple(getattr(self, each.name) for each in fields(self) if each.name != "graph")

    @property
    def varying(self) -> Sequence[Variable]:
        return self.graph.inputs[: len(self.graph.inputs) - self.n_data]

    @property
    def data(self) -> Sequence[Variable]:
        return self.graph.inputs[len(self.graph.inputs) - self.n_data :]
