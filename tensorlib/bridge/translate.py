"""The walk over a PyTensor graph, and the table in which it looks up each op."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pytensor.graph.basic import Variable as TheirVariable
from pytensor.graph.traversal import graph_inputs

from tensorlib.bridge.checks import exponentiated_checks, strict_check
from tensorlib.bridge.gradients import with_stable_gradients
from tensorlib.bridge.roots import has_type, is_sparse, root, type_of
from tensorlib.graph.basic import Constant, Variable, as_variable, constant
from tensorlib.graph.op import Primitive
from tensorlib.graph.subgraph import Graph, inner_graphs, max_literal_size
from tensorlib.graph.traversal import toposort
from tensorlib.graph.types import TensorType, static_size
from tensorlib.ops.elemwise import cast
from tensorlib.ops.shape import retype

# `rule(site, *inputs)` gives a node's outputs, or `NotImplemented` to have PyTensor run the op.
Rule = Callable[..., Any]

# By the name of a class of PyTensor's or PyMC's, since their versions differ in which they have.
RULES: dict[str, Rule] = {}

# Each has one rule for all its subclasses, whose names may be those of other ops, as `Dot` is.
_FAMILIES = {"XOp", "RandomVariable", "ScalarOp"}
_DEFINES_RESULT = {"perform", "impl", "rng_fn", "rng_fn_scipy"}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Translate the ops of these classes, and of subclasses that compute the same."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def look_up(table: Mapping[str, Any], op: Any) -> Any:
    """The entry for the class of `op` or for one that it inherits its result from, if any."""
    for kind in type(op).__mro__:
        if _is_theirs(kind) and kind.__name__ in table:
            return table[kind.__name__]
        if _DEFINES_RESULT & vars(kind).keys():
            break
    return None


def _is_theirs(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("pytensor", "pymc")


def _rule_for(node: Any) -> Rule | None:
    kinds = filter(_is_theirs, type(node.op).__mro__)
    if family := _FAMILIES.intersection(kind.__name__ for kind in kinds):
        return RULES[family.pop()]
    if any(map(is_sparse, [*node.inputs, *node.outputs])):
        return RULES["SparseTensorType"]
    return look_up(RULES, node.op)


class Site(NamedTuple):
    """The node that a rule translates."""

    op: Any
    node: Any
    translator: "Translator"

    @property
    def dtype(self) -> str:
        """That of the last output."""
        return type_of(self.node.outputs[-1]).dtype


class Translator:
    """Translates each of PyTensor's variables once, and does not look behind those `given`."""

    def __init__(self, given: Mapping[Any, Any] | Iterable[tuple[Any, Any]] = ()) -> None:
        self.known = dict(given)

    def __call__(self, outputs: Sequence[Any]) -> list[Any]:
        known, pending = self.known, list(outputs)
        while pending:
            x = pending[-1]
            if x in known:
                pending.pop()
            elif x.owner is None:
                known[x] = root(x)
            elif missing := [y for y in x.owner.inputs if y not in known]:
                pending += missing
            else:
                for old, new in zip(x.owner.outputs, self.apply(x.owner), strict=True):
                    known.setdefault(old, new)
        return [known[x] for x in outputs]

    def one(self, output: Any) -> Any:
        return self([output])[0]

    def apply(self, node: Any) -> list[Any]:
        """The outputs of `node`, even if some of them were given."""
        site, inputs = Site(node.op, node, self), self(node.inputs)
        function = _rule_for(node)
        try:
            results = function(site, *inputs) if function else NotImplemented
            is_foreign = results is NotImplemented
            results = RULES["Op"](site, *inputs) if is_foreign else results
            results = results if isinstance(results, list | tuple) else [results]
            results = [conform(*pair) for pair in zip(results, node.outputs, strict=True)]
        except Exception as error:
            error.add_note(f"While translating PyTensor's {node}.")
            raise
        if not is_foreign and all(isinstance(x, Constant) or x is None for x in inputs):
            results = list(map(_folded, results))
        for new, old in zip(results, node.outputs, strict=True):
            if isinstance(new, Variable) and new.owner:
                new.name = new.name or old.name
        return results


def conform(ours: Any, theirs: Any) -> Any:
    """`ours` with the dtype that PyTensor states, and every length that either of us knows."""
    if not has_type(theirs) or type(kind := type_of(theirs)) is not TensorType:
        return ours
    x = cast(as_variable(ours), kind.dtype)
    if x.known is not None and x.owner:
        return constant(x.known, dtype=x.dtype)
    pairs = zip(x.type.shape, kind.shape, strict=True)
    return retype(x, tuple(own if stated is None else stated for own, stated in pairs))


def _folded(x: Any) -> Any:
    """Numbers, shapes and masks become constants, which keeps the lengths made of them static."""
    if not isinstance(x, Variable) or not x.owner or None in x.type.shape:
        return x
    limit = math.inf if x.dtype == "bool" else max_literal_size(x.dtype)
    if static_size(x) <= limit:
        # What fails here fails again when it runs, unless it is in a branch that is not taken.
        with contextlib.suppress(Exception):
            return constant(Graph([], [x]).evaluate([])[0])
    return x


def inline(graph: Any, inputs: Sequence[Any]) -> list[Any]:
    """The outputs of an op's inner `graph` for our `inputs`."""
    pairs = zip(graph.inputs, inputs, strict=True)
    return Translator((old, conform(new, old)) for old, new in pairs)(graph.outputs)


def _callbacks(outputs: Sequence[Variable]) -> Iterator[str]:
    for node in toposort(outputs):
        if not isinstance(node.op, Primitive):
            yield str(node.op)
        for graph in inner_graphs(node.op).values():
            yield from _callbacks(graph.outputs)


def warn_of_callbacks(outputs: Sequence[Variable]) -> None:
    """One warning for each kind of op that `outputs` leave to PyTensor."""
    for name in dict.fromkeys(_callbacks(outputs)):
        warnings.warn(
            f"tensorlib has no translation of the op {name}, so compiled code calls its `perform` "
            "in Python, which is slow. Write it with PyTensor's own operations to avoid that.",
            stacklevel=3,
        )


def from_pytensor(outputs: Any) -> Any:
    """A PyTensor variable, or a list of them, as tensorlib's.

    An input always gives the same variable, so `from_pytensor(x)` is the input to compile
    `from_pytensor(f(x))` with. A shared variable gives one that shares its value, and an xtensor
    a tensor with its axes in the order of its dims. An op that has no translation runs through its
    own `perform` and gradient, with a warning. A distribution's invalid parameter gives a
    log-density of -inf, but raises where that would be exponentiated.
    """
    several = isinstance(outputs, list | tuple)
    theirs = list(outputs) if several else [outputs]
    if strangers := [x for x in theirs if not isinstance(x, TheirVariable)]:
        raise TypeError(
            f"from_pytensor takes PyTensor variables, not {strangers[0]!r}. "
            "For a pymc.Model, use from_pymc."
        )
    for x in theirs:
        type_of(x)  # This refuses what no tensor can stand for.
    translator, stable = Translator(), with_stable_gradients(theirs)
    for check in exponentiated_checks(stable):
        translator.known[check.outputs[0]] = translator.one(strict_check(check))
    ours = list(map(as_variable, translator(stable)))
    warn_of_callbacks([*ours, *_default_updates(theirs, translator)])
    return ours if several else ours[0]


def _default_updates(outputs: Sequence[Any], translator: Translator) -> list[Variable]:
    """Give these to the shared variables that `outputs` use, and to those that they use in turn."""
    updates: dict[Any, Variable] = {}
    pending = list(graph_inputs(outputs))
    while pending:
        x = pending.pop()
        if x not in updates and getattr(x, "default_update", None) is not None:
            updates[x] = translator.one(x).default_update = translator.one(x.default_update)
            pending += graph_inputs([x.default_update])
    return list(updates.values())
