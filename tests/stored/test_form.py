"""New pickles have a versioned form, which names no module of tensorlib but its entry points."""

import copy
import io
import pickle
import pickletools
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
from scipy import special, stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib import pickling
from tensorlib.distributions import constraints, transforms
from tensorlib.graph import Op
from tensorlib.pickling import legacy, names
from tests.stored import objects
from tests.stored.objects import X
from tests.stored.test_catalogue import HERE, REFERENCE, pickles
from tests.support import assert_close

STABLE = {
    "tensorlib.pickling.new",
    "tensorlib.pickling.call",
    *(f"tensorlib.errors.{name}" for name in tl.errors.__all__),
}


def by_value(x):
    return pytest.importorskip("cloudpickle").dumps(x)


duplicates = pytest.mark.parametrize(
    "duplicate",
    [
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: pickle.loads(by_value(x)),
        copy.deepcopy,
    ],
    ids=["pickle", "cloudpickle", "deepcopy"],
)


def paths_in(pickled):
    """The paths of tensorlib that opening a pickle looks up."""
    found = set()

    class Recording(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(f"{module}.{name}")
            return super().find_class(module, name)

    Recording(io.BytesIO(pickled)).load()
    return {path for path in found if path.startswith("tensorlib.")}


def assert_is_stable(value):
    pickled = pickle.dumps(value)
    assert paths_in(pickled) <= STABLE
    texts = {text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)}
    private = {"_job", "_request", "_joint", "_array", "_adopt", "_has_net_sum", "_override"}
    assert not texts & private


@pytest.mark.parametrize(
    "build",
    [
        objects.graph,
        objects.function,
        objects.model,
        lambda: objects.model().compile(REFERENCE),
        lambda: [pt.dvector, tl.Mode("C"), tl.Out(pt.tri_gamma(X)), dist.ZeroSumNormal(1.0)],
    ],
    ids=["graph", "function", "model", "density", "others"],
)
def test_a_new_pickle_names_only_the_entry_points(build):
    assert_is_stable(build())


@pytest.mark.parametrize("kind", ["graph", "cost", "family", "transform"])
def test_every_kind_of_old_object_is_written_in_the_new_form(kind):
    old = pickles(HERE / "0.2.0.catalogue.xz")
    assert_is_stable([pickle.loads(old[name]) for name in old if name.startswith(f"{kind}/")])


def test_each_stable_name_is_in_a_package_that_is_searched_for_it():
    for name in objects.stable_names():
        module, packages = names.REGISTRY[name].__module__, names.PACKAGES[name.split(".")[0]]
        # `import tensorlib` loads `graph`, `tensor` and `raise_op`.
        searched = [f"tensorlib.{x}" for x in (*packages, "graph", "tensor", "raise_op")]
        assert module.startswith((*searched, "builtins")), name


def test_a_fresh_interpreter_imports_what_the_names_need():
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).eval(mode='FAST_COMPILE'))"
    value = tl.linalg.det(np.diag(X)) + tl.gradient.grad_scale(pt.tri_gamma(2.0), 3)
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(value))
    assert_close(float(output), X.prod() + special.polygamma(1, 2))


@pytest.mark.parametrize("path", legacy.MOVED)
def test_each_moved_name_resolves_at_its_old_path(path):
    module, _, name = path.rpartition(".")
    assert getattr(import_module(module), name) is names.find(legacy.MOVED[path])
    assert not hasattr(import_module(module), "never_there")


def test_two_classes_cannot_share_a_stable_name():
    with pytest.raises(TypeError, match="pickled_as"):
        type("Cast", (Op,), {"__module__": "tensorlib.elsewhere"})


class Reduced:
    """Pickles as the given result of `__reduce__`."""

    def __init__(self, *form):
        self.form = form

    def __reduce__(self):
        return self.form


@pytest.mark.parametrize(
    ("form", "unknown"),
    [
        ((pickling.new, (pickling.FORMAT + 1, "op.Cast")), "format 2"),
        ((pickling.call, (pickling.FORMAT + 1, "graph.TensorType", "int8", ())), "format 2"),
        ((pickling.new, (1, "op.Teleport")), "'op.Teleport'"),
        ((pickling.new, (1, "novel.Thing")), "'novel.Thing'"),
        ((pickling.call, (1, "op.elementwise_function", "warp")), "the function 'warp'"),
        ((pickling.call, (1, "op.special_function", "warp", ())), "the function 'warp'"),
        ((pickling.new, (1, "op.Cast"), (1, {"wraps": True}, {})), "the field 'wraps'"),
    ],
)
def test_what_a_later_release_wrote_asks_for_an_upgrade(form, unknown):
    with pytest.raises(pickle.UnpicklingError, match=f"has {unknown}.*Upgrade tensorlib"):
        pickle.loads(pickle.dumps(Reduced(*form)))


def test_fields_that_a_pickle_lacks_take_their_defaults():
    joint = pickle.loads(pickle.dumps(Reduced(pickling.new, (1, "model.Joint"), (1, {}, {}))))
    assert joint == type(joint)()


@duplicates
def test_objects_in_one_pickle_share_their_variables(duplicate):
    weight, x = tl.shared(2.0, "weight"), pt.dscalar("x")
    function = tl.function([x], {"y": weight * x}, REFERENCE)
    function.inputs = "a note"
    new_function, new_weight, y, new_x = duplicate([function, weight, weight + x, x])
    new_weight.set_value(5.0)
    assert (new_function(3), function(3)) == ({"y": 15}, {"y": 6})
    assert y.eval({new_x: 1}, mode=REFERENCE) == 6
    assert new_function.inputs == "a note"


@duplicates
def test_a_function_without_its_updates_stays_so(duplicate):
    count = tl.shared(0)
    counter = tl.function([], count, REFERENCE, {count: count + 1})
    counting, still = duplicate(counter), duplicate(counter.copy(delete_updates=True))
    assert [counting(), counting(), still(), still()] == [0, 1, 0, 0]


@duplicates
def test_derivatives_of_special_functions_survive(duplicate):
    a = pt.dscalar("a")
    slope, a = duplicate([tl.grad(pt.gammainc(a, 1.0), a), a])
    expected = (special.gammainc(2 + 1e-6, 1) - special.gammainc(2 - 1e-6, 1)) / 2e-6
    assert_close(slope.eval({a: 2.0}, mode=REFERENCE), expected, 1e-7)


class Triple(Op):
    __slots__ = ("factor",)
    itypes = otypes = (pt.dscalar,)

    def __init__(self):
        self.factor = 3

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = self.factor * inputs[0]


class Reopened:
    def __getstate__(self):
        return 1, 2, 3

    def __setstate__(self, state):
        self.offset = sum(state)


class Shift(transforms.Transform, Reopened):
    offset = 0

    def forward(self, x):
        return x - self.offset

    def backward(self, y):
        return y + self.offset

    def log_jac_det(self, y):
        return 0 * y


class Stretch(Shift):
    def __reduce__(self):
        return Shift, ()


class Normal(dist.Distribution):
    """It shares its name with a family of tensorlib's."""

    parameters = {"rate": constraints.positive}  # noqa: RUF012
    support = constraints.nonnegative

    @staticmethod
    def log_density(x, rate):
        return pt.log(rate) - rate * x


@duplicates
def test_users_subclasses_keep_their_own_classes_and_ways(duplicate):
    tripled, shift, family, reduced = duplicate([Triple()(2.0), Shift(), Normal(2.0), Stretch()])
    assert tripled.eval(mode=REFERENCE) == 6
    assert (shift.offset, type(reduced)) == (6, Shift)
    assert_close(dist.logp(family, X).eval(mode=REFERENCE), stats.expon(scale=0.5).logpdf(X))


def test_cloudpickle_sends_a_local_family_by_value():
    class Local(Normal):
        parameters = {"rate": constraints.Range(1, 3)}  # noqa: RUF012

    model = tl.Model()
    model.param("x", Local(2.0))
    script = (
        "import pickle, sys; model = pickle.load(sys.stdin.buffer); print(model.check([0.0])['x'])"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=by_value(model), cwd=HERE.parents[1]
    )
    assert_close(float(output), stats.expon(scale=0.5).logpdf(1))


def test_a_labelled_trace_has_a_stable_name():
    from tensorlib.sampling.saving import LabelledTrace

    pickled = pickle.dumps(LabelledTrace())
    assert paths_in(pickled) == {"tensorlib.pickling.new"}
    assert type(pickle.loads(pickled)) is LabelledTrace
