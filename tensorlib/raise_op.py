"""Checks that run inside compiled functions."""

from typing import Any

from tensorlib.graph.basic import Apply, as_variable
from tensorlib.graph.op import Op
from tensorlib.ops.control import Check

__all__ = ["Assert", "CheckAndRaise", "assert_op"]


class CheckAndRaise(Op):
    """`CheckAndRaise(error, message)(x, *conditions)` is `x`, or raises if a condition is false.

    The check runs wherever the result is used in place of `x`.
    """

    __props__ = ("exc_type", "msg")

    def __init__(self, exc_type: type[Exception], msg: str = "") -> None:
        if not (isinstance(exc_type, type) and issubclass(exc_type, Exception)):
            raise TypeError(f"CheckAndRaise needs a class of exception, not {exc_type!r}.")
        self.exc_type, self.msg = exc_type, msg

    def make_node(self, *inputs: Any) -> Apply:
        value, *conditions = map(as_variable, inputs)
        for condition in conditions or [as_variable(True)]:
            node = Check(self.exc_type, self.msg).make_node(value, condition.astype("bool"))
            value = node.out
        return node


class Assert(CheckAndRaise):
    """`CheckAndRaise` with an `AssertionError`."""

    def __init__(self, msg: str = "An assertion in the graph failed.") -> None:
        super().__init__(AssertionError, msg)


assert_op = Assert()
