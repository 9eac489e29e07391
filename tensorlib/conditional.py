"""`ifelse`: a choice that computes only the branch which it takes."""

from typing import Any

from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable, as_variable
from tensorlib.ops.control import IfElse
from tensorlib.ops.elemwise import cast, common_dtype
from tensorlib.ops.scalar import neq

__all__ = ["ifelse"]


def ifelse(condition: Any, then_branch: Any, else_branch: Any, name: str | None = None) -> Any:
    """`then_branch` if the scalar `condition` holds, and otherwise `else_branch`.

    The branches are tensors, or lists of as many tensors, and may differ in their lengths.
    """
    several = isinstance(then_branch, list | tuple)
    thens, elses = (
        list(branch) if isinstance(branch, list | tuple) else [branch]
        for branch in (then_branch, else_branch)
    )
    if len(thens) != len(elses) or not thens:
        raise ValueError(
            f"ifelse: the branches hold {len(thens)} and {len(elses)} values; "
            "give each the same number, and at least one."
        )
    thens, elses = map(list, zip(*map(_in_one_dtype, thens, elses), strict=True))
    outputs = IfElse()(as_flag(condition, "ifelse"), *thens, *elses, name=name, return_list=True)
    if not several:
        return outputs[0]
    return tuple(outputs) if isinstance(then_branch, tuple) else outputs


def as_flag(condition: Any, user: str) -> Variable:
    """`condition` as a boolean scalar."""
    flag = as_variable(condition)
    if flag.ndim:
        raise ShapeError(
            f"{user}: the condition {flag} has shape {flag.type.shape}, but must be a scalar. "
            "Reduce it with any or all, or choose element by element with switch."
        )
    return flag if flag.dtype == "bool" else neq(flag, 0)


def _in_one_dtype(*pair: Any) -> list[Variable]:
    """Python's numbers have no dtype of their own, so they take the other branch's."""
    values = [x if type(x) in (int, float) else as_variable(x) for x in pair]
    return [cast(x, common_dtype(values)) for x in values]
