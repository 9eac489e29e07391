"""Computing large curves a second time for the gradient, instead of storing their parts.

As written, a model's forward and backward passes over its rows fuse into one loop. A whitening that
reads the curves stands between the two, and whatever crosses it has to go through memory.
"""

from collections.abc import Iterable

from tensorlib.compile.sharedvalue import shared
from tensorlib.graph.basic import Variable
from tensorlib.graph.replace import transform
from tensorlib.model.joint import Joint, Values
from tensorlib.model.passes import substitute
from tensorlib.model.readers import fixed_operands
from tensorlib.ops.composite import Recomputed

# With fewer elements the stored arrays stay in a cache, and reading them is the quicker.
_LARGE = 150_000


def recomputing(joint: Joint, curves: Iterable[Variable]) -> Joint:
    """`joint`, in which each of the `curves` that reads large data is differentiated in a copy."""
    one, values, replacements = shared(1.0), Values(), {}
    for curve in curves:
        data = [x for x in fixed_operands(curve, joint.free) if x.dtype == "float64"]
        # The compiler merges equal expressions, and cannot know that these data are equal.
        if copies := {x: x * one for x in data if values[x].size >= _LARGE}:
            replacements[curve] = Recomputed()(curve, transform([curve], copies)[0])
    return substitute(joint, replacements) if replacements else joint
