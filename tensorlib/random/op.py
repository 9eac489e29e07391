"""`RandomVariable`: the node of every draw, and the base class for distributions of your own."""

import copy
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlib import dtypes
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Apply, NoneConst, Variable, as_variable, constant
from tensorlib.graph.op import Op, is_batched, looks_alike
from tensorlib.graph.shapes import ActualShapes, Shape, StaticShapes
from tensorlib.graph.types import NoneTypeT, RandomGeneratorType, TensorType
from tensorlib.ops.composite import Composite
from tensorlib.ops.random import batched_parameters, fitted_batch, no_gradient
from tensorlib.ops.shape import Length, expand, length, lengths
from tensorlib.random.generators import draw_apart, shared_rng
from tensorlib.tensor.shape import as_lengths, vector_of

_AXES = r"\([\w,.]*\)"
_SIGNATURE = re.compile(rf"(?:{_AXES}(?:,{_AXES})*)?->{_AXES}")


def normalize_size_param(shape: Any) -> Variable:
    """A draw's `size` as an int64 vector of static length, or `NoneConst` for `None`."""
    if shape is None or isinstance(getattr(shape, "type", None), NoneTypeT):
        return NoneConst
    sizes = as_lengths(shape)
    if isinstance(shape, Variable) and shape.type == TensorType("int64", [len(sizes)]):
        return shape
    is_fixed = all(type(size) is int for size in sizes)
    return constant(sizes, dtype="int64") if is_fixed else vector_of(sizes)


def as_parameter(value: Any) -> Variable:
    """A parameter as a variable. Python's floats keep all their digits, whatever floatX is."""
    return constant(value, dtype="float64") if type(value) is float else as_variable(value)


class RandomVariable(Composite):
    """A distribution as an op, whose node maps `(rng, size, *parameters)` to `(next_rng, values)`.

    A subclass sets `name`, `dtype` and a `signature` such as "(n),()->(n)", which gives the axes of
    each parameter and of the result for one draw. It defines `rng_fn`, which compiled code calls in
    Python. Attributes of its own that change the draws belong in `__props__`.
    """

    name: str
    signature: str
    dtype: str = "floatX"
    inplace = False

    __props__: tuple[str, ...] = ("name", "signature", "dtype", "inplace")
    default_output = 1
    expands_in_loops = True

    def __init__(
        self,
        name: str | None = None,
        ndim_supp: int | None = None,
        ndims_params: Sequence[int] | None = None,
        dtype: Any = None,
        inplace: bool | None = None,
        signature: str | None = None,
    ) -> None:
        self.name = name or getattr(self, "name", type(self).__name__)
        self.dtype = dtype or self.dtype
        signature = signature or getattr(self, "signature", None)
        if signature is None:  # PyTensor's older way gives only the numbers of axes.
            ndim_supp = getattr(self, "ndim_supp", None) if ndim_supp is None else ndim_supp
            ranks = getattr(self, "ndims_params", None) if ndims_params is None else ndims_params
            if ndim_supp is None or ranks is None:
                raise ValueError(f"{self.name} needs a signature, such as '(),()->()'.")
            inputs = ",".join(_axes(f"i{at}", rank) for at, rank in enumerate(ranks))
            signature = f"{inputs}->{_axes('o', ndim_supp)}"
        self._set_signature(signature)

    def _set_signature(self, signature: str) -> None:
        if not _SIGNATURE.fullmatch(text := signature.replace(" ", "")):
            raise ValueError(f"A signature looks like '(n),()->(n)', not {signature!r}.")
        axes = [tuple(re.findall(r"\w+", group)) for group in re.findall(_AXES, text)]
        self.signature, self.inputs_sig, self.output_sig = signature, axes[:-1], axes[-1]
        self.ndims_params, self.ndim_supp = [*map(len, self.inputs_sig)], len(self.output_sig)

    def rng_fn(self, rng: np.random.Generator, *args: Any) -> Any:
        """Draw with `rng`, given the parameters as arrays and then the size, a tuple or `None`.

        By default this is the generator's method called `name`.
        """
        return getattr(rng, self.name)(*args)

    def __call__(  # type: ignore[override]
        self,
        *args: Any,
        size: Any = None,
        name: str | None = None,
        rng: Any = None,
        dtype: Any = None,
        return_next_rng: bool = False,
    ) -> Any:
        op = self._with(dtype=dtypes.canonical(dtype)) if dtype else self
        next_rng, values = op.make_node(rng, size, *args).outputs
        values.name = name
        return (next_rng, values) if return_next_rng else values

    def make_node(self, rng: Any, size: Any, *dist_params: Any) -> Apply:  # type: ignore[override]
        """A draw. `rng=None` is a new generator, and `size=None` the parameters' common shape."""
        rng = shared_rng() if rng is None else rng
        if not isinstance(getattr(rng, "type", None), RandomGeneratorType):
            raise TypeError(
                f"In {self}, rng must be a generator variable, not {rng!r}: use shared_rng."
            )
        parameters = [*map(as_parameter, dist_params)]
        if len(parameters) != len(self.ndims_params):
            raise TypeError(
                f"{self} has the signature {self.signature}, but got {len(parameters)} parameters. "
                "The size is a keyword."
            )
        return self._for_parameters(parameters)._node(rng, normalize_size_param(size), *parameters)

    def _node(self, *inputs: Variable) -> Apply:
        """Unlike `make_node`, this takes a generator whose type is that of its bare words."""
        return Apply(self, inputs, [output.type() for output in self.expansion(inputs)])

    def rng_param(self, node: Apply) -> Variable:
        """The generator that a node draws with."""
        return node.inputs[0]

    def size_param(self, node: Apply) -> Variable:
        """A node's size: an integer vector, or `NoneConst`."""
        return node.inputs[1]

    def dist_params(self, node: Apply) -> list[Variable]:
        """A node's parameters, in the order of the signature."""
        return node.inputs[2:]

    def batch_ndim(self, node: Apply) -> int:
        """How many axes of a node's values count independent draws."""
        return node.outputs[1].ndim - self.ndim_supp

    def update(self, node: Apply) -> dict[Variable, Variable]:
        """The update that advances a node's generator."""
        return {node.inputs[0]: node.outputs[0]}

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        rng, size, *parameters = inputs
        output_storage[0][0] = rng
        output_storage[1][0] = self.rng_fn(rng, *parameters, size)

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> Sequence[Any]:
        """The shape of one draw. Override this where the signature does not tell it."""
        known: dict[str, Length] = {axis: int(axis) for axis in self.output_sig if axis.isdigit()}
        for x, axes in zip(dist_params, self.inputs_sig, strict=True):
            known = dict(zip(axes, lengths(x)[x.ndim - len(axes) :], strict=True)) | known
        if not known.keys() >= set(self.output_sig):
            raise NotImplementedError(
                f"The signature {self.signature} does not give the shape of a draw from {self}: "
                "define _supp_shape_from_params(dist_params, param_shapes)."
            )
        return [known[axis] for axis in self.output_sig]

    def __str__(self) -> str:
        return self.name

    _identity = Op._identity

    def is_closed(self) -> bool:
        return False

    def _with(self, **attributes: Any) -> Any:
        duplicate = copy.copy(self)
        vars(duplicate).update(attributes)
        return duplicate

    def _for_parameters(self, parameters: Sequence[Variable]) -> "RandomVariable":
        """This op as a node holds it, with nothing left open."""
        return self._with(dtype=dtypes.canonical(self.dtype))

    def _parameter_name(self, position: int) -> str:
        return f"parameter {position}"

    def batch_shape(self, size: Variable, parameters: Sequence[Variable]) -> list[Length]:
        """The lengths that `size` gives or, without it, those to which the parameters broadcast."""
        given = None if isinstance(size.type, NoneTypeT) else as_lengths(size)
        found: dict[int, Length] = {}
        for position, (x, core) in enumerate(zip(parameters, self.ndims_params, strict=True)):
            lead = x.ndim - core
            if lead < 0 or (given is not None and lead > len(given)):
                shown = given[0] if given and len(given) == 1 else tuple(given or ())
                need = f"have at least {core} axes" if lead < 0 else f"broadcast to size={shown}"
                raise ShapeError(
                    f"In {self}, {self._parameter_name(position)} must {need}, "
                    f"but {x} has shape {x.type.shape}."
                )
            for axis in range(lead):
                if found.get(axis - lead, 1) == 1:
                    found[axis - lead] = length(x, axis)
        return [found[axis] for axis in sorted(found)] if given is None else given

    def expand(self, rng: Variable, size: Variable, *parameters: Variable) -> list[Variable]:
        batch = self.batch_shape(size, parameters)
        padded = [
            expand(x, range(len(batch) + core - x.ndim))
            for x, core in zip(parameters, self.ndims_params, strict=True)
        ]
        shapes = [tuple(x.shape) for x in padded] if self.ndim_supp else None
        support = as_lengths(self._supp_shape_from_params(padded, shapes)) if shapes else []
        op = PythonDraw(self, has_size=not isinstance(size.type, NoneTypeT))
        return op.make_node(rng, *padded, *batch, *support).outputs

    def rebuild_node(self, node: Apply, inputs: Sequence[Variable]) -> list[Variable]:
        # Another constant size has the same type, but gives another shape.
        is_resized = not inputs[1].owner and inputs[1] is not node.inputs[1]
        if is_resized or not all(map(looks_alike, inputs, node.inputs)):
            return self._node(*inputs).outputs
        return Op.rebuild_node(self, node, inputs)

    def batch_node(self, node: Apply, inputs: Sequence[Variable], rank: int) -> Any:
        if any(is_batched(node, inputs)[:2]):
            return None
        rng, size, *given = inputs
        batch, parameters = batched_parameters(
            self.dist_params(node), given, self.ndims_params, rank, self.batch_ndim(node)
        )
        if not isinstance(size.type, NoneTypeT):
            size = normalize_size_param([*batch, *as_lengths(size)])
        return draw_apart(rng, lambda own: self._node(own, size, *parameters).outputs)


def _axes(prefix: str, count: int) -> str:
    return f"({','.join(f'{prefix}_{axis}' for axis in range(count))})"


class PythonDraw(Op):
    """`op(generator, *parameters, *lengths)` calls a `RandomVariable`'s `rng_fn` in Python."""

    __props__ = ("variable", "has_size")

    def __init__(self, variable: RandomVariable, has_size: bool) -> None:
        self.variable, self.has_size = variable, has_size

    def __str__(self) -> str:
        return str(self.variable)

    def _shape(self, shapes: StaticShapes, inputs: Sequence[Any]) -> Shape:
        cores = self.variable.ndims_params
        parameters, shape = inputs[1 : 1 + len(cores)], shapes.sizes(inputs[1 + len(cores) :])
        rank = len(shape) - self.variable.ndim_supp
        return fitted_batch(shapes, parameters, cores, shape[:rank]) + shape[rank:]

    def make_node(self, *inputs: Any) -> Apply:
        variables = [*map(as_variable, inputs)]
        try:
            kind = TensorType(self.variable.dtype, self._shape(StaticShapes(), variables))
        except ShapeError as error:
            raise ShapeError(f"In {self}, the parameters do not fit the size: {error}.") from None
        return Apply(self, variables, [variables[0].type(), kind()])

    def extents_node(self, node: Apply, shapes: StaticShapes) -> list[Shape]:
        return [node.outputs[0].type.shape, self._shape(shapes, node.inputs)]

    def evaluate_node(self, node: Apply, values: Sequence[Any]) -> list[np.ndarray]:
        variable, words = self.variable, np.asarray(values[0])
        shape = self._shape(ActualShapes(dict(zip(node.inputs, values, strict=True))), node.inputs)
        size = shape[: len(shape) - variable.ndim_supp] if self.has_size else None
        # `rng.spawn` reads the seed and not the state, so the seed has to follow the state.
        rng = RandomGeneratorType().export(words, seed := np.random.SeedSequence(words))
        parameters = map(np.array, values[1 : 1 + len(variable.ndims_params)])
        storage: list[list[Any]] = [[None], [None]]
        variable.perform(node, [rng, size, *parameters], storage)
        (rng,), (drawn,) = storage
        if drawn is None or np.shape(drawn) != shape:
            found = None if drawn is None else f"the shape {np.shape(drawn)}"
            raise ShapeError(
                f"The rng_fn of {self} gave {found} for size={size}, but the shape {shape} is "
                "needed: the size, or the parameters' common shape, and then that of one draw."
            )
        if seed.n_children_spawned:
            rng.bit_generator.advance(1)
        result = node.outputs[1].type.filter(drawn, allow_downcast=True)
        return [RandomGeneratorType().filter(rng), result]

    def grad(self, inputs: list[Variable], output_grads: list[Variable]) -> Any:
        raise no_gradient(self)


class SeededGenerator(Op):
    """`numpy.random.default_rng` of a seed that is known only at run time."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, inputs, [RandomGeneratorType()()])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = np.random.default_rng(inputs[0].tolist())


def default_rng(seed: Any = None) -> Variable:
    """The generator that `numpy.random.default_rng(seed)` gives, anew in each call of a function.

    The seed may be an integer variable. Compiled code then calls NumPy, in Python, to seed it.
    """
    if not isinstance(seed, Variable) or seed is NoneConst:
        return shared_rng(seed=None if seed is NoneConst else seed)
    if seed.dtype not in dtypes.INTEGERS or seed.ndim > 1:
        raise TypeError(f"A seed is an integer or a vector of them, but {seed} is {seed.type}.")
    return SeededGenerator()(seed)
