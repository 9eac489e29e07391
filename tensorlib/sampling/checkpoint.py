"""A chain's checkpoint: a file of named arrays, with a hash that shows any change to them.

Only `chain_to_arrays` and `chain_from_arrays` know what the sampler's state consists of.
"""

import dataclasses
import hashlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensorlib.sampling.chain import Chain
from tensorlib.sampling.durable import write_durably
from tensorlib.sampling.kernel import State
from tensorlib.sampling.metric import Metric
from tensorlib.sampling.stepsize import StepSize

__all__ = ["chain_from_arrays", "chain_to_arrays", "read_checkpoint", "write_checkpoint"]

Arrays = Mapping[str, np.ndarray]

_HASH = "store.sha256"


def chain_to_arrays(chain: Chain) -> Arrays:
    """The state of a chain, as arrays by name."""
    fields = vars(chain) | vars(chain.state) | chain.state.metric._asdict()
    del fields["state"], fields["metric"]
    return {name: np.asarray(value) for name, value in fields.items()}


def chain_from_arrays(arrays: Arrays) -> Chain:
    """The chain that this or an earlier version saved. A field that it lacks gets its default."""
    fields: dict[str, Any] = {name: x if x.ndim else x.item() for name, x in arrays.items()}

    def build(kind: Any) -> Any:
        names = {field.name for field in dataclasses.fields(kind)}
        return kind(**{name: fields[name] for name in names & fields.keys()})

    fields["metric"] = Metric(*(fields[name] for name in Metric._fields))
    fields["step"] = StepSize(*fields["step"].tolist())
    fields["state"] = build(State)
    return build(Chain)


def write_checkpoint(path: Path, arrays: Arrays, owner: str) -> None:
    """Replace the file at `path`. It can be read back only for the same `owner`."""
    contents: dict[str, Any] = {**arrays, _HASH: _hash(arrays, owner)}
    np.savez(file := io.BytesIO(), **contents)
    write_durably(path, file.getvalue())


def read_checkpoint(path: Path, owner: str, needs_hash: bool) -> Arrays:
    """The arrays in the file at `path`. Those of format 1 may come without a hash."""
    with np.load(io.BytesIO(path.read_bytes())) as file:
        arrays = dict(file)
    if (needs_hash or _HASH in arrays) and str(arrays.pop(_HASH, "")) != _hash(arrays, owner):
        raise ValueError("it was altered, or belongs to another chain or run")
    return arrays


def _hash(arrays: Arrays, owner: str) -> str:
    digest = hashlib.sha256(owner.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
