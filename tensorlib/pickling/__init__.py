"""The versioned form in which tensorlib's objects are pickled.

A pickle refers to two functions of tensorlib, `new` and `call`, which must never move. It gives
them the number of its format and a stable name (see `names`). An object is written as one of:

- `new(FORMAT, name)` with the state `(FORMAT, fields, attributes)`. The fields are those of its
  dataclass and its `_pickled_fields`, if any. The attributes are all others, by their own names.
- `call(FORMAT, name, *arguments)`, for a value that its arguments describe in full.

Objects are still written one by one, so `pickle` keeps their identity and resolves their cycles.
Users' subclasses are pickled as Python does by default. `legacy` reads what had no format yet.
"""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar, SupportsIndex

from tensorlib.pickling.names import find, register, too_new

# Raise this when stored fields change their meaning, and convert older states in `legacy`. A new
# class, or a new field with a default, needs neither.
FORMAT = 1

_NAMES: dict[type, str] = {}


def new(version: int, name: str) -> Any:
    """An empty instance of the class with this stable name."""
    kind = _find(version, name)
    return kind.__new__(kind)


def call(version: int, name: str, *arguments: Any) -> Any:
    """The result of the class or function with this stable name."""
    return _find(version, name)(*arguments)


def _find(version: int, name: str) -> Any:
    if version > FORMAT:
        raise too_new(f"format {version}")
    return find(name)


def as_call(name: str, *arguments: Any) -> tuple[Any, ...]:
    """What `__reduce__` returns for a value that is made again by calling `name`."""
    return call, (FORMAT, name, *arguments)


class Picklable:
    """Gives each subclass in tensorlib a stable name, and pickles its instances under that name.

    The name is the `group`, which is inherited, a dot and the class's own name without a leading
    underscore. A class that is renamed, or whose name is taken, says `pickled_as="Name"`.
    """

    __slots__ = ()

    _pickle_group: ClassVar[str]
    # For each private attribute, the stable name under which it is stored.
    _pickled_fields: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls, group: str = "", pickled_as: str = "", **options: Any) -> None:
        super().__init_subclass__(**options)
        if group:
            cls._pickle_group = group
        if cls.__module__.startswith("tensorlib."):
            _NAMES[cls] = f"{cls._pickle_group}.{pickled_as or cls.__name__.lstrip('_')}"
            register(_NAMES[cls], cls)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        name = _NAMES.get(type(self))
        return super().__reduce_ex__(protocol) if name is None else self._pickled_form(name)

    def _pickled_form(self, name: str) -> Any:
        """What `__reduce__` would return, for a class of tensorlib's with this stable name."""
        attributes: Any = self.__getstate__() or {}
        kind: type = type(self)
        fields = None
        if names := _attribute_names(kind):
            attributes = dict(attributes)
            fields = {key: attributes.pop(own) for key, own in names.items() if own in attributes}
        return new, _arguments_of_new(name), (FORMAT, fields, attributes)

    def __setstate__(self, state: Any) -> None:
        kind: type = type(self)
        if kind in _NAMES and type(state) is tuple and len(state) == 3:
            _, fields, attributes = state
            vars(self).update(attributes)
            if fields:
                vars(self).update(_as_attributes(kind, fields))
        elif hasattr(super(), "__setstate__"):  # Another base of a user's class has its own way.
            super().__setstate__(state)  # type: ignore[misc]
        else:
            from tensorlib.pickling.legacy import restore

            restore(self, [_NAMES[base] for base in kind.__mro__ if base in _NAMES], state)
        for attribute, make_default in _default_factories(kind).items():
            if not hasattr(self, attribute):
                vars(self)[attribute] = make_default()


@cache
def _arguments_of_new(name: str) -> tuple[int, str]:
    """One tuple for all instances of a class, so that a pickle holds it once."""
    return FORMAT, name


def _as_attributes(kind: type, fields: Mapping[str, Any]) -> dict[str, Any]:
    names = _attribute_names(kind)
    try:
        return {names[field]: value for field, value in fields.items()}
    except KeyError as unknown:
        raise too_new(f"the field {unknown} of {_NAMES[kind]!r}") from None


@cache
def _attribute_names(kind: Any) -> dict[str, str]:
    """The attribute that holds each stored field of a class."""
    declared = {field.name: field.name for field in _dataclass_fields(kind)}
    return {field: attribute for attribute, field in (declared | kind._pickled_fields).items()}


@cache
def _default_factories(kind: Any) -> dict[str, Callable[[], Any]]:
    """For fields that were added after a pickle was written. Plain defaults are on the class."""
    factories = {field.name: field.default_factory for field in _dataclass_fields(kind)}
    return {name: make for name, make in factories.items() if make is not dataclasses.MISSING}


def _dataclass_fields(kind: Any) -> tuple[Any, ...]:
    return dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()


def moved_names(module: str) -> Callable[[str], Any]:
    """A `__getattr__` for a module, through which old pickles find what has moved out of it."""

    def __getattr__(name: str) -> Any:
        if not name.startswith("__"):  # Each `from module import ...` asks for `__path__`.
            from tensorlib.pickling.legacy import MOVED

            if stable_name := MOVED.get(f"{module}.{name}"):
                return find(stable_name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return __getattr__
