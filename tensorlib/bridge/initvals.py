"""Initial values in PyMC's spellings."""

from collections.abc import Mapping
from typing import Any

from pytensor.graph.basic import Variable as TheirVariable

from tensorlib.bridge.ties import Tie
from tensorlib.bridge.translate import Translator, conform
from tensorlib.graph.basic import constant
from tensorlib.graph.replace import transform
from tensorlib.model.joint import Joint, fitted, naming
from tensorlib.random import RandomStream


class InitvalsReader(Tie):
    """Turns PyMC's `initvals` into constrained values, or graphs of them, by parameter name.

    A key is a variable, its value variable or the name of either. A value is an array, a PyTensor
    expression, "prior" or "support_point". As in PyMC, the later of two keys for one variable wins
    and deterministics are ignored, so the result of `pymc.find_MAP` can be given whole.
    """

    def __init__(self, model: Any, joint: Joint, given: Mapping[Any, Any]) -> None:
        self._model, self._parameters, self._given = model, joint.parameters, given
        self._ignored = {x.name for x in model.deterministics}
        self._transformed = {
            parameter.free.name: name
            for name, parameter in self._parameters.items()
            if parameter.free is not parameter.value
        }

    def __call__(self, initvals: Mapping[Any, Any], seed: int = 0) -> dict[str, Any]:
        """`seed` decides the values that are drawn from the prior."""
        srng, values = RandomStream(seed), {}
        for key, value in initvals.items():
            spelling = key.name if isinstance(key, TheirVariable) and key.name else key
            name = self._transformed.get(spelling, spelling)
            if name in self._parameters:
                with naming(name):
                    values[name] = self._constrained(name, value, name != spelling, srng)
            elif name not in self._ignored:
                values[name] = value  # The caller refuses it, and lists the names that exist.
        return {name: value for name, value in values.items() if value is not None}

    def _constrained(self, name: str, value: Any, is_transformed: bool, srng: Any) -> Any:
        from pymc.distributions.distribution import support_point

        parameter, rv = self._parameters[name], self._model[name]
        if isinstance(value, str):
            if value == "prior" and parameter.draw:
                return parameter.draw(srng, [])
            if value == "support_point":
                return conform(Translator(self._given).one(support_point(rv)), rv)
            raise ValueError(
                f"an initial value is an array, 'prior' or 'support_point', not {value!r}."
            )
        if isinstance(value, TheirVariable):
            value = value.eval(mode="FAST_COMPILE")  # type: ignore[attr-defined]
        if is_transformed and value is not None:
            free = constant(fitted(value, parameter.free), dtype=parameter.free.dtype)
            (value,) = transform([parameter.value], {parameter.free: free})
        return value
