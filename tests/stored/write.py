"""Writes the fixtures of a release. Run it on the release's code, with the release's number:

    python -m tests.stored.write 0.2.0
    python -m tests.stored.write 0.2.0 --pymc    # where PyMC is installed

A new format gets fixtures before any release: `format-1 --objects-only`, `format-2 --stores-only`.

A fixture is never written again: it stands for what users have on their disks.
"""

import argparse
import contextlib
import gzip
import io
import lzma
import os
import pickle
import tarfile
import tempfile
import warnings
from pathlib import Path
from unittest import mock

from tensorlib.graph.basic import Apply
from tensorlib.ops.elemwise import FUNCTIONS
from tensorlib.sampling.nuts.native import NativeTransitions
from tests.stored import objects

HERE = Path(__file__).parent


class PortablePickler(pickle.Pickler):
    """Drops the folder from the file name that each node records, which is the writer's own."""

    def reducer_override(self, value):
        if isinstance(value, Apply):
            value.origin = (os.path.basename(value.origin[0]), value.origin[1])
        return NotImplemented


def pickle_each(entries):
    """A pickled dict of pickles, so that an entry that fails to open does not hide the others."""
    pickles = {}
    for name, value in entries.items():
        PortablePickler(file := io.BytesIO(), 4).dump(value)
        pickles[name] = file.getvalue()
    return pickle.dumps(pickles, 4)


def write_objects(release):
    called = objects.function()
    called()
    entries = {
        "graph": objects.graph(),
        "function": called,
        "model": objects.model(),
        "density": objects.model().compile(),
        "names": [*FUNCTIONS.values(), *objects.stable_names()],
    }
    (HERE / f"{release}.pickle.gz").write_bytes(gzip.compress(pickle_each(entries), mtime=0))


def write_stores(release):
    """Runs that stopped in warm-up, stopped among the draws, and finished."""
    advance = NativeTransitions.__call__

    def stopping_at(last):
        def call(self, state, cursor, count, limits, stop):
            if cursor.iteration >= last:
                raise InterruptedError
            return advance(self, state, cursor, min(count, 4), limits, stop)

        return mock.patch.object(NativeTransitions, "__call__", call)

    def anonymous(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    with (
        tempfile.TemporaryDirectory() as folder,
        tarfile.open(HERE / f"{release}.stores.tar.xz", "w:xz") as archive,
        mock.patch("tensorlib.sampling.segment._SEGMENT_BYTES", 2000),
        warnings.catch_warnings(action="ignore"),
    ):
        for name, last in {"in_warm_up": 70, "interrupted": 250, "finished": 1000}.items():
            with stopping_at(last), contextlib.suppress(InterruptedError):
                objects.sample_regression(Path(folder, name))
            archive.add(Path(folder, name), name, filter=anonymous)


def write_catalogue(path, entries):
    path.write_bytes(lzma.compress(pickle_each(dict(entries))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("release")
    parser.add_argument("--pymc", action="store_true")
    parser.add_argument("--objects-only", action="store_true")
    parser.add_argument("--stores-only", action="store_true")
    options = parser.parse_args()
    if options.pymc:
        write_catalogue(HERE / f"{options.release}.pymc.xz", objects.from_pymc())
    elif options.stores_only:
        write_stores(options.release)
    else:
        from tests.stored import catalogue

        write_objects(options.release)
        if not options.objects_only:
            write_stores(options.release)
            write_catalogue(HERE / f"{options.release}.catalogue.xz", catalogue.entries())
