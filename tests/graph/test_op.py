from tensorlib.graph.op import Op, Primitive
from tensorlib.pickling.names import REGISTRY
from tests.stored.objects import stable_names


def test_every_primitive_leaves_equality_and_text_to_its_base():
    stable_names()  # This imports the modules that define ops.
    kinds = [x for x in REGISTRY.values() if isinstance(x, type) and issubclass(x, Primitive)]
    assert len(kinds) > 50
    for kind in kinds:
        methods = kind.__eq__, kind.__hash__, kind.__repr__
        assert methods == (Op.__eq__, Op.__hash__, Primitive.__repr__), kind
