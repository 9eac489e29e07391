"""Draws that look after their own generators."""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar

import numpy as np

from tensorlib.graph.basic import Variable
from tensorlib.pickling import Picklable
from tensorlib.random import basic
from tensorlib.random.generators import SharedGenerator, shared_rng


def distributions_in(module: Any) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


_BUILT_IN = distributions_in(basic)


class RandomStream(Picklable, group="graph"):
    """Has a method for each distribution, whose values are new on every call of a function.

    Each draw gets a shared generator of its own, which advances by its default update. The n-th is
    `default_rng` of the n-th child of `SeedSequence(seed)`. A `Generator` gives a seed by drawing.

    `rng_ctor` takes the place of `default_rng`, and the methods are those that the module
    `namespace` lists in its `__all__`, if one is given.
    """

    _pickled_fields: ClassVar = {
        "_first_seed": "first_seed",
        "_seeds": "seeds",
        "_generators": "generators",
        "_distributions": "distributions",
    }

    rng_ctor: Callable[..., np.random.Generator] = staticmethod(np.random.default_rng)
    _distributions: Mapping[str, Any] = _BUILT_IN

    def __init__(self, seed: Any = None, namespace: Any = None, rng_ctor: Any = None) -> None:
        if namespace is not None:
            self._distributions = distributions_in(namespace)
        if rng_ctor is not None:
            self.rng_ctor = rng_ctor
        self._first_seed = _entropy(seed)
        self._generators: list[SharedGenerator] = []
        self.seed()

    def seed(self, seed: Any = None) -> None:
        """Restart every generator, compiled or not, from `seed` or from the stream's first seed."""
        self._seeds = np.random.SeedSequence(self._first_seed if seed is None else _entropy(seed))
        for generator in self._generators:
            generator.set_value(self.rng_ctor(self._seeds.spawn(1)[0]))

    def updates(self) -> list[tuple[Variable, Variable]]:
        """Each generator with its next state."""
        return [(x, x.default_update) for x in self._generators if x.default_update is not None]

    def gen(self, distribution: Callable[..., Any], *args: Any, **kwargs: Any) -> Variable:
        """Call a function that takes `rng` and `return_next_rng` with a new generator."""
        if "rng" in kwargs:
            raise ValueError(
                f"A RandomStream supplies its own generators: to draw with rng={kwargs['rng']}, "
                "call the function of tensorlib.random."
            )
        generator = shared_rng(name=f"{getattr(distribution, '__name__', 'draw')}_rng")
        generator.default_update, values = distribution(
            *args, rng=generator, return_next_rng=True, **kwargs
        )
        self._adopt(generator)  # Only now, so that a call that fails uses up no seed.
        values.rng = generator
        return values

    def _adopt(self, generator: SharedGenerator | None = None) -> SharedGenerator:
        generator = shared_rng() if generator is None else generator
        generator.set_value(self.rng_ctor(self._seeds.spawn(1)[0]))
        generator.stream = self
        self._generators.append(generator)
        return generator

    def __getattr__(self, name: str) -> Callable[..., Variable]:
        return _method(
            self, self._distributions, name, lambda function: functools.partial(self.gen, function)
        )

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._distributions]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_drawn_once"}


def drawn_once(stream: RandomStream, key: Hashable, draw: Callable[[], Any]) -> Any:
    """`draw()`, or what it gave before for this stream and `key`: for values drawn together.

    The stream keeps them. They refer to it, so a table with weak keys would never let it go.
    """
    drawn = vars(stream).setdefault("_drawn_once", {})
    if key not in drawn:
        drawn[key] = draw()
    return drawn[key]


def _entropy(seed: Any) -> Any:
    return seed.integers(2**63, size=2).tolist() if isinstance(seed, np.random.Generator) else seed


def generator_method(
    generator: Variable, name: str, distributions: Mapping[str, Any] = _BUILT_IN
) -> Callable[..., Any]:
    """`generator.name`: a distribution that draws with it, and returns `(next_rng, values)`."""
    options = {"rng": generator, "return_next_rng": True}
    return _method(
        generator, distributions, name, lambda function: functools.partial(function, **options)
    )


def _method(
    owner: Any, distributions: Mapping[str, Any], name: str, bind: Callable[..., Any]
) -> Callable[..., Any]:
    if name not in distributions:
        raise AttributeError(
            f"'{type(owner).__name__}' object has no attribute '{name}'", name=name, obj=owner
        )
    method = bind(function := distributions[name])
    method.__doc__ = function.__doc__
    return method
