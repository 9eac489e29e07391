"""The interface of operations: `Op` for users' own, `Primitive` for tensorlib's."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np

from tensorlib.errors import NullTypeGradError, ShapeError
from tensorlib.graph.basic import Apply, Variable, as_variable
from tensorlib.graph.operators import late
from tensorlib.graph.shapes import Shape, StaticShapes
from tensorlib.graph.types import TensorType
from tensorlib.pickling import Picklable, as_call

__all__ = ["Apply", "Op"]

Cotangents = Sequence[Variable | None]

_STATIC = StaticShapes()


class DisconnectedType(TensorType):
    """`DisconnectedType()()` is the gradient of an input that does not affect the outputs."""

    def __init__(self) -> None:
        super().__init__("float64", ())

    def _pickled_form(self, name: str) -> Any:
        return as_call(name)


class NullType(TensorType):
    """`NullType(why)()` is a gradient that does not exist, and an error if it is needed."""

    def __init__(self, why_null: str = "The gradient is undefined.") -> None:
        super().__init__("float64", ())
        self.why_null = why_null

    def _pickled_form(self, name: str) -> Any:
        return as_call(name, self.why_null)


def grad_undefined(op: Any, x_pos: int, x: Variable, comment: str = "") -> Variable:
    """What an op's `grad` returns for an input in which it has no derivative."""
    return NullType(f"{op} has no derivative in its input {x_pos}, {x}. {comment}".strip())()


class Op(Picklable, group="op"):
    """Subclass this to add an operation.

    Give it `make_node`, or `itypes` and `otypes`; `perform`; and, for gradients, one of `grad`,
    `L_op` and `pullback`. Compiled code calls back into `perform` unless `numba_function` or
    `jax_function` supplies a native version. The methods named `*_node` are internal.
    """

    itypes: Sequence[TensorType] | None = None
    otypes: Sequence[TensorType] | None = None
    default_output: int | None = None
    __props__: tuple[str, ...] | None = None

    # The inputs after the first `n_operands` are lengths or positions, not data.
    n_operands: ClassVar[int | None] = None

    def make_node(self, *inputs: Any) -> Apply:
        """Check the inputs and create the outputs."""
        if self.itypes is None or self.otypes is None:
            raise NotImplementedError(f"{self} needs make_node, or itypes and otypes.")
        variables = [as_variable(x) for x in inputs]
        if len(variables) != len(self.itypes) or not all(
            x.dtype == expected.dtype and expected.admits(x.type.shape)
            for x, expected in zip(variables, self.itypes, strict=True)
        ):
            raise TypeError(f"{self} takes {list(self.itypes)}, not {[x.type for x in variables]}.")
        return Apply(self, variables, [output_type() for output_type in self.otypes])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        """Put each output's value in `output_storage[i][0]`."""
        raise NotImplementedError(f"{self} needs a perform method.")

    def grad(self, inputs: list[Variable], output_grads: list[Variable]) -> Cotangents:
        """The cost's gradient in each input, given its gradient in each output."""
        raise NullTypeGradError(f"{self} has no gradient: give it a grad or an L_op method.")

    def L_op(
        self, inputs: list[Variable], outputs: list[Variable], output_grads: list[Variable]
    ) -> Cotangents:
        """`grad`, with access to the outputs."""
        return self.grad(inputs, output_grads)

    def pullback(
        self, inputs: list[Variable], outputs: list[Variable], cotangents: list[Variable]
    ) -> Cotangents:
        """Another name for `L_op`."""
        return self.L_op(inputs, outputs, cotangents)

    def numba_function(self, node: Apply) -> Callable[..., Any] | None:
        """A function from input arrays to outputs that Numba can compile, if there is one."""
        return None

    def jax_function(self, node: Apply) -> Callable[..., Any] | None:
        """A function from input arrays to outputs that JAX can trace, if there is one."""
        return None

    def __call__(
        self, *inputs: Any, name: str | None = None, return_list: bool = False, **kwargs: Any
    ) -> Any:
        node = self.make_node(*inputs, **kwargs)
        is_compound = any(x.type.is_compound for x in (*node.inputs, *node.outputs))
        outputs = late("by_parts", "ops.compound")(node) if is_compound else node.outputs
        if self.default_output is not None:
            outputs = [outputs[self.default_output]]
        if name is not None:
            for index, output in enumerate(outputs):
                output.name = name if len(outputs) == 1 else f"{name}_{index}"
        return outputs[0] if len(outputs) == 1 and not return_list else list(outputs)

    def _identity(self) -> Any:
        if self.__props__ is None:
            return id(self)
        return tuple(getattr(self, name) for name in self.__props__)

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash((type(self), self._identity()))

    def __str__(self) -> str:
        return type(self).__name__

    def rebuild_node(self, node: Apply, inputs: Sequence[Variable]) -> list[Variable]:
        """The outputs of this op on other inputs of the same dtypes and ranks."""
        return Apply(self, inputs, [output.type() for output in node.outputs]).outputs

    def evaluate_node(self, node: Apply, values: Sequence[Any]) -> list[np.ndarray]:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        copies = [x.type.export(np.array(v)) for x, v in zip(node.inputs, values, strict=True)]
        self.perform(node, copies, storage)
        try:
            pairs = zip(node.outputs, storage, strict=True)
            return [out.type.filter(value, allow_downcast=True) for out, (value,) in pairs]
        except TypeError as error:
            raise TypeError(f"{self}.perform stored a bad output: {error}.") from None

    def extents_node(self, node: Apply, shapes: StaticShapes) -> list[Shape]:
        return [output.type.shape for output in node.outputs]

    def vjp_node(self, node: Apply, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        """Each input's cotangent, where `None` is zero. Broadcast axes need not be summed."""
        dense = [
            output.zeros_like() if cotangent is None else cotangent
            for output, cotangent in zip(node.outputs, cotangents, strict=True)
        ]
        return self.pullback(list(node.inputs), list(node.outputs), dense)

    def batch_node(self, node: Apply, inputs: Sequence[Variable], rank: int) -> Any:
        """The outputs when some inputs have `rank` more leading axes; `None` asks for a loop."""
        return None


class Primitive(Op):
    """A built-in operation: a frozen dataclass that every linker implements.

    Axes count from the right, so that leading batch axes need no rule. Subclasses define `extents`,
    `evaluate` and `vjp`; those with several outputs give and receive lists.

    Declare each with `@dataclass(frozen=True, eq=False, repr=False)`. This class compares ops by
    their fields, as having `dataclass` generate that takes a fifth of tensorlib's time to import.
    """

    # How many trailing axes of each operand are not broadcast against the other operands.
    core: ClassVar[int | tuple[int, ...]] = 0
    # Whether `vjp` puts exact zeros where the outputs ignore an input.
    masks: ClassVar[bool] = False
    # Whether a loop's body gets its `expansion`, which has to see how its inputs were made.
    expands_in_loops: ClassVar[bool] = False

    dtypes: Callable[..., Any]
    extents: Callable[..., Any]
    evaluate: Callable[..., Any]
    vjp: Callable[..., Cotangents]
    batch: Callable[..., Any]

    def dtypes(self, x: Variable, *others: Variable) -> str:  # type: ignore[no-redef]
        return x.dtype

    def vjp(self, cotangent: Any, out: Any, *inputs: Variable) -> Cotangents:  # type: ignore[no-redef]
        raise NullTypeGradError(f"{self} has no gradient: wrap its result in disconnected_grad.")

    def __str__(self) -> str:
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()

    def __repr__(self) -> str:
        return str(self)

    def _identity(self) -> Any:
        kind: type = type(self)
        return tuple([getattr(self, name) for name in _compared_fields(kind)])

    def is_closed(self) -> bool:
        """Whether the op's fields say all about it, so that its compiled code may be cached."""
        return True

    def known(self, *inputs: Variable) -> int | None:
        """The value of an integer scalar output, if it is decided already."""
        return None

    def make_node(self, *inputs: Any) -> Apply:
        variables = [x if isinstance(x, Variable) else as_variable(x) for x in inputs]
        try:
            shapes = self.extents(_STATIC, *variables)
        except ShapeError as error:
            shown = describe_operands(self, variables, _STATIC)
            raise ShapeError(f"In {self} of {shown}: {error}.") from None
        dtypes = self.dtypes(*variables)
        if isinstance(shapes, list):
            outputs = [_output(*pair) for pair in zip(dtypes, shapes, strict=True)]
        else:
            outputs = [_output(dtypes, shapes)]
            if not shapes:
                outputs[0].known = self.known(*variables)
        return Apply(self, variables, outputs)

    def rebuild_node(self, node: Apply, inputs: Sequence[Variable]) -> list[Variable]:
        if len(inputs) != len(node.inputs) or not all(map(looks_alike, inputs, node.inputs)):
            return self.make_node(*inputs).outputs
        outputs = [Variable(old.type) for old in node.outputs]  # Inferring them again is slow.
        for new, old in zip(outputs, node.outputs, strict=True):
            new.known = old.known
        return Apply(self, inputs, outputs).outputs

    def evaluate_node(self, node: Apply, values: Sequence[Any]) -> list[np.ndarray]:
        results = self.evaluate(*values)
        pairs = zip(node.outputs, results if isinstance(results, list) else [results], strict=True)
        return [np.asarray(result, dtype=output.dtype) for output, result in pairs]

    def extents_node(self, node: Apply, shapes: StaticShapes) -> list[Shape]:
        extents = self.extents(shapes, *node.inputs)
        return extents if isinstance(extents, list) else [extents]

    def vjp_node(self, node: Apply, cotangents: Cotangents, wanted: Sequence[bool]) -> Cotangents:
        if len(node.outputs) == 1:
            return self.vjp(cotangents[0], node.out, *node.inputs)
        return self.vjp(cotangents, node.outputs, *node.inputs)

    def batch_node(self, node: Apply, inputs: Sequence[Variable], rank: int) -> Any:
        count = len(inputs) if self.n_operands is None else self.n_operands
        if any(is_batched(node, inputs)[count:]):
            return None
        return self.batch(node, list(inputs[:count]), rank, *inputs[count:])

    def batch(  # type: ignore[no-redef]
        self, node: Apply, operands: list[Variable], rank: int, *lengths: Variable
    ) -> Any:
        cores = [self.core] * len(operands) if isinstance(self.core, int) else self.core
        leads = [old.ndim - core for old, core in zip(node.inputs, cores, strict=False)]
        aligned = [
            insert_axes(new, rank, max(leads) - lead) if new.ndim > old.ndim else new
            for old, new, lead in zip(node.inputs, operands, leads, strict=False)
        ]
        return self.make_node(*aligned, *lengths).outputs


def looks_alike(x: Variable, y: Variable) -> bool:
    """Whether two operands give a node's outputs the same types."""
    return x is y or (x.known == y.known and (x.type is y.type or x.type == y.type))


@cache
def _compared_fields(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.compare]


def dtype_of(x: Variable) -> str | TensorType:
    """What `dtypes` returns for an output that is of the same kind as `x`, generators included."""
    return x.dtype if type(x.type) is TensorType else x.type


def _output(dtype: str | TensorType, shape: Shape) -> Variable:
    return Variable(dtype if isinstance(dtype, TensorType) else TensorType(dtype, shape))


def is_batched(node: Apply, inputs: Sequence[Variable]) -> list[bool]:
    return [new.ndim > old.ndim for old, new in zip(node.inputs, inputs, strict=False)]


def insert_axes(x: Variable, position: int, count: int) -> Variable:
    """`x` with `count` axes of length 1 after its first `position`."""
    if not count:
        return x
    return x.dimshuffle([*range(position), *"x" * count, *range(position, x.ndim)])


def describe_operands(op: Op, inputs: Sequence[Variable], shapes: StaticShapes) -> str:
    operands = inputs[: op.n_operands][:6] or inputs[:6]
    return " and ".join(f"{x} with shape {shapes.of(x)}" for x in operands)
