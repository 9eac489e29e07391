"""What is public. The snapshot test and the manual's reference both read it from here."""

import ast
import inspect
from importlib import import_module
from importlib.util import find_spec
from inspect import Parameter, Signature

from tensorlib.compile import Function
from tensorlib.graph import Variable

MODULES = """
    sampling distributions distributions.transforms distributions.constraints tensor.special tensor
    linalg signal random tensor.random.type compile gradient scan ifelse raise_op printing graph
    graph.basic graph.replace graph.traversal errors cache random.classes tensor.random.utils
    tensor.type_other xtensor xtensor.basic xtensor.indexing xtensor.linalg xtensor.math
    xtensor.random xtensor.random.type xtensor.reduction xtensor.shape xtensor.signal xtensor.type
    xtensor.vectorization assumptions sparse tensor.fft tensor.fourier integrate tensor.optimize
""".split()  # noqa: SIM905
# The classes whose members are public, but for those that only tensorlib's other packages use.
CLASSES = {
    "Density": {"digest", "work"},
    "Mode": {"link"},
    "Model": set(),
    "compile.Function": set(),
    "compile.SharedVariable": {"snapshot", "store"},
    "graph.Op": {
        "batch_node",
        "evaluate_node",
        "extents_node",
        "n_operands",
        "rebuild_node",
        "vjp_node",
    },
    "graph.Variable": {"args", "axis_names", "indexed_from", "known", "op"},
    "xtensor.type.XTensorVariable": set(),
}
HAS_BRIDGE = find_spec("pymc") is not None


def members(cls):
    """What a class has that its public base class does not."""
    inherited = dir(Variable) if Variable in cls.__bases__ else ()
    return {
        name: inspect.getattr_static(cls, name)
        for name in dir(cls)
        if name[0] != "_" and name not in inherited
    }


def public_objects():
    """Each public object by its path below `tensorlib`."""
    found = {}
    for path in ["", *MODULES, *["bridge"] * HAS_BRIDGE]:
        module = import_module(f"tensorlib.{path}".rstrip("."))
        found |= {f"{path}.{name}".lstrip("."): getattr(module, name) for name in module.__all__}
    for path, internal in CLASSES.items():
        found |= {f"{path}.{n}": x for n, x in members(found[path]).items() if n not in internal}
    return found


def literal(value):
    """`value` if its text reads back as it, and otherwise `...`."""
    try:
        return ast.literal_eval(repr(value))
    except (SyntaxError, ValueError):
        return ...


def signature_text(x):
    """The arguments without annotations; nothing for what users do not call."""
    if (
        x is Function
        or not callable(x)
        or inspect.ismodule(x)
        or BaseException in getattr(x, "__mro__", ())
    ):
        return ""
    parameters = [
        Parameter(p.name, p.kind, default=p.empty if p.default is p.empty else literal(p.default))
        for p in inspect.signature(x).parameters.values()
    ]
    return str(Signature(parameters))
