"""`OpFromGraph`: a graph as a reusable operation, perhaps with a gradient of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tensorlib.errors import MissingInputError
from tensorlib.graph.basic import Apply, Constant, SharedVariable, Variable, as_variable
from tensorlib.graph.op import Cotangents, Op, grad_undefined
from tensorlib.graph.replace import checked_replacements, transform
from tensorlib.graph.subgraph import Graph
from tensorlib.graph.traversal import ancestors
from tensorlib.ops.composite import Composite
from tensorlib.rewrite.stabilize import differentiate

__all__ = ["OpFromGraph"]


@dataclass(init=False, eq=False, repr=False)
class OpFromGraph(Composite):
    """An operation that computes `outputs` from `inputs` and any shared variables.

    `pullback`, also called `lop_overrides`, replaces the gradient. It is a function of the lists
    `(inputs, outputs, cotangents)`, or an `OpFromGraph` of all their items, and gives a cotangent
    for each input. It may also be a list with such a function for each input alone, or `None`
    where the usual gradient is wanted. With `strict`, shared variables must be among `inputs`.

    The graph is always inlined when compiled, and pushforwards are derived from pullbacks, so
    PyTensor's other `options` have no effect.
    """

    body: Graph

    _pickled_fields: ClassVar = {"_n_explicit": "n_explicit", "_override": "pullback"}

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        *,
        pullback: Callable[..., Any] | Sequence[Any] | None = None,
        lop_overrides: Callable[..., Any] | Sequence[Any] | None = None,
        strict: bool = False,
        name: str | None = None,
        **options: Any,
    ) -> None:
        if not (isinstance(inputs, list | tuple) and isinstance(outputs, list | tuple)):
            raise TypeError("OpFromGraph takes a list of inputs and a list of outputs.")
        if unknown := options.keys() - _WITHOUT_EFFECT:
            raise TypeError(f"OpFromGraph has no options {sorted(unknown)}.")
        for x in inputs:
            if not isinstance(x, Variable) or isinstance(x, Constant):
                raise TypeError(
                    f"OpFromGraph: an input is a variable but no constant, unlike {x!r}."
                )
        if len(given := set(inputs)) < len(inputs):
            raise ValueError(f"OpFromGraph: a variable is given twice among the inputs {inputs}.")
        results = list(map(as_variable, outputs))
        roots = [x for x in ancestors(results, given) if not (x.owner or x in given)]
        allowed = (Constant,) if strict else (Constant, SharedVariable)
        self.shared_inputs = [x for x in roots if isinstance(x, SharedVariable)]
        if missing := [x for x in roots if not isinstance(x, allowed)]:
            raise MissingInputError(f"OpFromGraph: the outputs need {missing} among the inputs.")
        proxies = {x: x.type(x.name) for x in (*inputs, *self.shared_inputs)}
        self.body = Graph(list(proxies.values()), transform(results, dict(proxies)))
        self.name, self._n_explicit = name, len(inputs)
        self._override = pullback or lop_overrides
        is_list = isinstance(self._override, Sequence) and len(self._override) == len(inputs)
        if not (self._override is None or callable(self._override) or is_list):
            raise TypeError(
                "OpFromGraph: pullback must be callable, or a list with an entry for each input, "
                f"unlike {self._override!r}."
            )

    def __str__(self) -> str:
        return self.name or type(self).__name__

    @property
    def has_gradient_rule(self) -> bool:
        return self._override is not None

    def is_closed(self) -> bool:
        return self._override is None

    def make_node(self, *inputs: Any) -> Apply:
        if len(inputs) == self._n_explicit:
            inputs += tuple(self.shared_inputs)
        if len(inputs) != len(self.body.inputs):
            raise TypeError(f"{self} takes {self._n_explicit} inputs, but got {len(inputs)}.")
        fitted = checked_replacements(zip(self.body.inputs, inputs, strict=True))
        return super().make_node(*fitted.values())

    def expand(self, *inputs: Variable) -> list[Variable]:
        return self.body(*inputs)

    def vjp_node(self, node: Apply, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        return Op.vjp_node(self, node, cotangents, wanted)

    def pullback(
        self, inputs: list[Variable], outputs: list[Variable], cotangents: list[Variable]
    ) -> Cotangents:
        explicit, override = inputs[: self._n_explicit], self._override
        assert override, "Without an override, it is the expansion that gets differentiated."

        def apply(rule: Any) -> list[Variable]:
            if isinstance(rule, Op):
                return rule(*explicit, *outputs, *cotangents, return_list=True)
            given = rule(explicit, outputs, cotangents) if callable(rule) else rule
            return [given] if isinstance(given, Variable) else list(given)

        def usual(position: int) -> Variable | None:
            seeds = [x.type() for x in cotangents]
            pairs = list(zip(self.body.outputs, seeds, strict=True))
            (slope,) = differentiate(pairs, [self.body.inputs[position]])
            if slope is None:
                return None
            return Graph([*self.body.inputs, *seeds], [slope])(*inputs, *cotangents)[0]

        found: Cotangents = (
            [usual(at) if rule is None else apply(rule)[0] for at, rule in enumerate(override)]
            if isinstance(override, Sequence)
            else apply(override)
        )
        hint = "Make it an explicit input, so that the pullback covers it."
        hidden = list(enumerate(inputs))[self._n_explicit :]
        return [*found, *(grad_undefined(self, position, x, hint) for position, x in hidden)]

    def batch_node(self, node: Apply, inputs: Sequence[Variable], rank: int) -> Any:
        # An override was written for one batch member, so a loop has to apply it.
        return None if self._override else super().batch_node(node, inputs, rank)


_WITHOUT_EFFECT = frozenset(
    {"connection_pattern", "inline", "mode", "on_unused_input", "pushforward", "rop_overrides"}
)
