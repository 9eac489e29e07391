"""Finding out why a log-density, or its gradient, is not finite."""

import contextlib
import itertools
import linecache
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorlib import dtypes
from tensorlib.errors import CHECK_ERRORS, NullTypeGradError, ParameterError, ShapeError
from tensorlib.graph.basic import Apply, Constant, Variable, describe, main_operands
from tensorlib.graph.elements import Index, first_true, index_in
from tensorlib.graph.traversal import ancestors, toposort
from tensorlib.model.joint import Joint, Known, Values, evaluate, naming
from tensorlib.ops.control import Check, IfElse
from tensorlib.ops.elemwise import Cast, Elemwise
from tensorlib.ops.linalg import Cholesky
from tensorlib.ops.reverse import backpropagate
from tensorlib.ops.scalar import switch
from tensorlib.ops.scan import Scan
from tensorlib.rewrite.program import Program
from tensorlib.rewrite.sampling import BEFORE_GRADIENT
from tensorlib.rewrite.stabilize import STABILIZE, Stabilizer

Element = tuple[Variable, Index]

_RELATIONS = {
    "lt": "is below",
    "le": "is not above",
    "gt": "is above",
    "ge": "is not below",
    "neq": "is not",
}


class Report(NamedTuple):
    """Each term's value, and a paragraph for each fault."""

    values: dict[str, float]
    faults: list[str]

    def __str__(self) -> str:
        width = max(map(len, self.values), default=0)
        table = [f"  {name:<{width}} {value:>12.6g}" for name, value in self.values.items()]
        return "\n".join([*table, *(self.faults or ["Every term and its gradient is finite."])])


def diagnose(joint: Joint, point: np.ndarray) -> Report:
    """Run each term and its gradient in NumPy, and follow any NaN or infinity to its source."""
    joint.sync()
    report, values = Report({}, []), _Values(joint.split(point))
    for name, parts in _stabilised(joint).items():
        report.values[name] = np.nan
        try:
            with np.errstate(all="ignore"):
                report.values[name] = sum(float(values[x].sum()) for x in parts)
            faults = [_bad_value(joint, name, x, values) for x in parts if values.bad(x).any()]
            report.faults.extend(faults[:1] or _bad_gradients(joint, name, parts, values))
        except NullTypeGradError:  # The sampler needs no gradient, and slices instead.
            continue
        except CHECK_ERRORS as error:
            details = "\n  ".join([str(error), *getattr(error, "__notes__", ())])
            report.faults.append(f"The term {name!r} raised {type(error).__name__}: {details}")
    return report


def reconcile(
    report: Report, program: Program, arguments: Sequence[np.ndarray], is_finite: bool
) -> Report:
    """`report`, made to agree with what the compiled `program` gave at its `arguments`.

    The program sums the terms, and rounds and orders its work otherwise than they do one by one.
    """
    if is_finite == (not report.faults):
        return report
    if is_finite:
        note = "As compiled, the log-density and its gradient are finite. Term by term, in NumPy:"
        return Report(report.values, [note, *report.faults])
    opening = "Each term alone is finite, but as compiled the log-density or its gradient is not."
    return Report(report.values, [f"{opening}\n  {_cause_in_program(program, arguments)}"])


def _cause_in_program(program: Program, arguments: Sequence[np.ndarray]) -> str:
    values = _Values(dict(zip(program.inputs, arguments, strict=True)))
    try:
        for output in program.outputs:
            if (flags := values.bad(output)).any():
                cause = _cause(output, first_true(flags), values, set(program.inputs))
                return cause if isinstance(cause, str) else f"The cause is {values.shown(*cause)}."
    except CHECK_ERRORS as error:
        return " ".join(["A check on the parameters fails.", *getattr(error, "__notes__", ())])
    return (
        "The same program is finite in NumPy, so this mode's rounding decides it: some value lies "
        "right at the edge of its range, or is about to overflow."
    )


def check_observations_fit(joint: Joint, point: np.ndarray) -> None:
    """Name observations that were left at their old length while predicting, a common slip."""
    for name, observation in joint.observations.items():
        try:
            with naming(name), contextlib.suppress(ParameterError):
                evaluate(joint.terms[name].logp, joint.split(point))
        except ShapeError as error:
            error.add_note(
                f"The observations {name!r} have shape {evaluate(observation.data, {}).shape}. "
                "To fit after predicting, give `set_data` the old data, or new observations."
            )
            raise error from None


def _stabilised(joint: Joint) -> dict[str, list[Variable]]:
    """The terms as a sampler computes them, so that what the compiler repairs is not reported."""
    stabilize = Stabilizer(STABILIZE + BEFORE_GRADIENT)
    terms = {name: stabilize(term.parts()) for name, term in joint.terms.items()}
    theirs = set(ancestors(x for term in joint.terms.values() for x in term.parts()))
    for old, new in stabilize.copies.items():
        if new not in theirs:
            new.name = new.name or old.name
    return terms


class _Values(Values):
    """Every variable's value at one point, and how to show one."""

    def bad(self, x: Variable) -> np.ndarray:
        return ~np.isfinite(self[x])

    def operand(self, x: Variable, at: Index) -> Index:
        """The element of `x` that an elementwise operation reads for its element `at`."""
        return index_in(self[x], at)

    def chosen(self, x: Variable, at: Index) -> Variable:
        """The operand that the switch `x` takes its element `at` from."""
        flag, then, otherwise = x.args
        return then if self[flag][self.operand(flag, at)] else otherwise

    def shown(self, x: Variable, at: Index | None) -> str:
        if at is None and x.ndim:
            return f"{describe(x, 1)} of shape {self[x].shape}"
        own = self.operand(x, at or ())
        while not x.name and (x.op == switch or isinstance(x.op, Cast)):
            x = self.chosen(x, own) if x.op == switch else x.args[0]
            own = self.operand(x, own)
        value = f"{self[x][own]:.6g}"
        is_number = isinstance(x, Constant) and not (x.ndim or x.name)
        return value if is_number else f"{describe(x, 1)}{list(own) or ''} = {value}"

    def call(self, node: Apply, at: Index | None) -> str:
        element = at if isinstance(node.op, Elemwise) else None
        return f"{node.op} of {' and '.join(self.shown(x, element) for x in main_operands(node))}"


def _element(joint: Joint, name: str, flags: np.ndarray) -> str:
    if not flags.ndim:
        return ""
    at = first_true(flags)
    labels = [
        f"{dim}={joint.coords[dim][i]}"
        for dim, i, length in zip(joint.dims.get(name, ()), at, flags.shape, strict=False)
        if dim in joint.coords and len(joint.coords[dim]) == length
    ]
    place = f" at element {list(at)}" + (f" ({', '.join(labels)})" if labels else "")
    return place + (f" and {flags.sum() - 1} more" if flags.sum() > 1 else "")


def _line(node: Apply) -> str:
    file, number = node.origin
    code = linecache.getline(file, number).strip()
    return f"\n  It was built at {file}, line {number}" + (f":\n    {code}" if code else ".")


def _bad_value(joint: Joint, name: str, term: Variable, values: _Values) -> str:
    at = first_true(flags := values.bad(term))
    cause = _cause(term, at, values, set(joint.free))
    if not isinstance(cause, str):
        cause = f"The cause is {values.shown(*cause)}."
    return f"The term {name!r} is {values[term][at]}{_element(joint, name, flags)}.\n  {cause}"


def _cause(x: Variable, at: Index, values: _Values, inputs: set[Variable]) -> str | Element:
    """What made an element NaN or infinite or, if it came in that way, the input's element."""
    source: str | Element | None
    while (node := x.owner) and x not in inputs:
        if isinstance(node.op, Scan) and not node.op.reverse:
            source = _cause_in_loop(node, node.op, x.index or 0, at, values)
            if isinstance(source, str):
                return source
        elif (source := _source(x, at, values)) is None:
            why = ", as that is not positive definite" if isinstance(node.op, Cholesky) else ""
            return f"{values.call(node, at)} gives {values[x][at]}{why}.{_line(node)}"
        elif node.op == switch and isinstance(source[0], Constant) and not source[0].ndim:
            meaning = "outside the support" if values[x][at] == -np.inf else f"{values[x][at]}"
            return f"It is {meaning}, because {_reason(node.inputs[0], at, values)}.{_line(node)}"
        x, at = source
    return x, at


def _cause_in_loop(node: Apply, op: Scan, output: int, at: Index, values: _Values) -> str | Element:
    """`_cause` for one of a loop's outputs, going back through the steps."""
    steps: list[Known] = []

    def body(arguments: list[np.ndarray]) -> list[np.ndarray]:
        steps.append(dict(zip(op.body.inputs, arguments, strict=True)))
        return op.body.evaluate(arguments)

    op.run(body, values[node.inputs[0]], [values[x] for x in node.inputs[1:]])
    last, at = (len(steps) - 1, at) if output < op.n_carries else (at[0], at[1:])
    for step in range(last, -1, -1):
        found = _cause(op.body.outputs[output], at, _Values(steps[step]), set(op.body.inputs))
        if isinstance(found, str):
            return f"In step {step} of a scan: {found}"
        x, at = found
        if x not in op.body.inputs:
            return x, at
        if (output := op.body.inputs.index(x)) >= op.n_carries:
            is_sequence = output < op.n_carries + op.n_sequences
            return node.inputs[1 + output], (step, *at) if is_sequence else at
    return node.inputs[1 + output], at


def _source(x: Variable, at: Index, values: _Values) -> Element | None:
    """An element of an input that is not finite, and that the element `at` of `x` depends on."""
    inputs = x.args
    if isinstance(x.op, IfElse):
        return IfElse.branches(inputs[1:])[0 if values[inputs[0]] else 1][x.index or 0], at
    if isinstance(x.op, Check):
        return inputs[0], at
    if isinstance(x.op, Elemwise):
        inputs = [values.chosen(x, at)] if x.op == switch else inputs
        found = [(y, own) for y in inputs if values.bad(y)[own := values.operand(y, at)]]
    else:
        found = [(y, first_true(values.bad(y))) for y in inputs if values.bad(y).any()]
    # An infinite bound is written on purpose, so a computed value is the likelier cause.
    return min(found, key=lambda pair: isinstance(pair[0], Constant), default=None)


def _reason(flag: Variable, at: Index, values: _Values) -> str:
    """The comparison that decides the element `at` of a condition."""
    at = values.operand(flag, at)
    while flag.owner and flag.args[0].dtype == "bool":
        outcome = values[flag][at] ^ (str(flag.op) == "invert")
        if isinstance(flag.op, Elemwise):
            found = [(y, values.operand(y, at)) for y in flag.args]
        else:
            flags = values[flag.args[0]] == outcome
            found = [(flag.args[0], first_true(flags))] if flags.any() else []
        if not (found := [(y, own) for y, own in found if values[y][own] == outcome]):
            break
        flag, at = found[0]
    if str(flag.op) in _RELATIONS and values[flag][at]:
        x, bound = flag.args
        if str(flag.op) == "neq" and str(bound.op) == "floor":
            return f"{values.shown(x, at)} is not an integer"
        limit = values.shown(bound, at)
        limit = limit if bound.name else limit.rpartition(" = ")[2]
        return f"{values.shown(x, at)} {_RELATIONS[str(flag.op)]} {limit}"
    test = values.call(flag.owner, at) if flag.owner else describe(flag)
    return f"{test} is {bool(values[flag][at])}"


def _bad_gradients(
    joint: Joint, name: str, parts: Sequence[Variable], values: _Values
) -> Iterator[str]:
    nodes = toposort(parts, blockers=set(joint.free))
    smooth = [*joint.free, *(x for node in nodes for x in node.outputs)]
    moving = set(joint.free)
    for node in nodes:
        moving.update(node.outputs if moving.intersection(node.inputs) else ())
    smooth = [x for x in smooth if x in moving and x.dtype in dtypes.FLOATS]
    seeds = [(x, x.ones_like()) for x in parts if x in smooth]
    found = zip(smooth, backpropagate(seeds, smooth), strict=True)
    cotangents = {x: cotangent for x, cotangent in found if cotangent is not None}
    users = defaultdict(list)
    for node in nodes:
        for x in set(node.inputs):
            users[x].append(node)

    for key, parameter in joint.parameters.items():
        x = parameter.free
        if x in cotangents and (flags := values.bad(cotangents[x])).any():
            slope = values[cotangents[x]][first_true(flags)]
            opening = (
                f"The term {name!r} is finite, but its gradient in {key!r} is {slope}"
                f"{_element(joint, key, flags)}."
            )
            yield opening + _steep_operation(x, users, cotangents, values)


def _steep_operation(
    x: Variable,
    users: dict[Variable, list[Apply]],
    cotangents: dict[Variable, Variable],
    values: _Values,
) -> str:
    """Go forwards from `x` to the operation that makes a bad cotangent out of good ones."""
    while isinstance(found := _bad_user(x, users, cotangents, values), Variable):
        x = found
    if found is None:
        return "\n  Finite contributions overflow when they are added up."
    return f"\n  {values.call(*found)} has no finite derivative.{_line(found[0])}"


def _bad_user(
    x: Variable,
    users: dict[Variable, list[Apply]],
    cotangents: dict[Variable, Variable],
    values: _Values,
) -> Variable | tuple[Apply, Index | None] | None:
    """The node and element that spoil the cotangent of `x`, or the output whose own is spoilt."""
    # A zero cotangent absorbs an infinite slope only behind a choice, so that pair is blamed last.
    for shielded, node in itertools.product((True, False), users[x]):
        seeds = [(y, cotangents[y]) for y in node.outputs if y in cotangents]
        (share,) = backpropagate(seeds, [x], set(node.inputs), shielded)
        if share is None or not values.bad(share).any():
            continue
        if isinstance(node.op, Elemwise):
            is_steep = np.zeros(values[node.out].shape, bool)
            slopes = node.op.chain(node, node.out.ones_like(), shielded=True)
            for y, slope in zip(node.inputs, slopes, strict=True):
                if y is x and slope is not None:
                    is_steep |= values.bad(slope)
            is_steep &= (values[cotangents[node.out]] != 0) | (not shielded)
            if is_steep.any():
                return node, first_true(is_steep)
        return next((y for y, cotangent in seeds if values.bad(cotangent).any()), (node, None))
    return None
