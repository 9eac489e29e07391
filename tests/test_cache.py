"""The disk cache: whatever happens to it costs a compilation at most, and never an answer."""

import os
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import cache, random
from tensorlib.graph import explicit_graph_inputs
from tensorlib.graph.subgraph import Graph, fingerprint
from tensorlib.link import native
from tensorlib.native import module
from tensorlib.ops.elemwise import FUNCTIONS
from tensorlib.raise_op import Assert, CheckAndRaise
from tests.support import assert_close

native_modes = pytest.mark.parametrize("mode", ["NUMBA", "C"])
posix_only = pytest.mark.skipif(
    os.name != "posix", reason="It needs the owners and limits of POSIX."
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORLIB_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """Builds and checks a function, and tells whether that needed a compilation."""
    made, generate = [], module.Module
    monkeypatch.setattr(module, "Module", lambda *args: made.append(1) or generate(*args))

    def attempt(mode="NUMBA", name="x"):
        made.clear()
        x = pt.vector(name)
        assert tl.function([x], (x * x).sum(), mode=mode)([1.0, 2.0]) == 5
        return bool(made)

    return attempt


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)


@native_modes
def test_an_equal_graph_is_not_compiled_again(compiles, mode):
    assert compiles(mode)
    assert not compiles(mode, name="another name")


@native_modes
def test_a_hit_does_not_import_the_generator(mode):
    script = (
        "import sys, tensorlib as tl; x = tl.tensor.vector();"
        f"print(tl.function([x], x.sum(), {mode!r})([1, 2]), 'tensorlib.native.ir' in sys.modules)"
    )
    assert [python("-c", script).stdout for _ in range(2)] == ["3.0 True\n", "3.0 False\n"]


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "flipped": lambda content: content[:-99] + bytes([content[-99] ^ 1]) + content[-98:],
    "zeroed": lambda content: bytes(len(content)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_replaced(compiles, folder, damage):
    compiles()
    (entry,) = folder.iterdir()
    entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert compiles()
    assert not compiles()


def test_an_entry_under_another_name_is_missing(folder):
    cache.store("a", b"payload")
    (folder / "a.entry").rename(folder / "b.entry")
    assert cache.load("b") is None


@posix_only
def test_a_writer_that_is_killed_spoils_nothing(folder):
    cache.store("key", b"old")
    # Passing the limit on a file's size ends the process in the middle of its write.
    script = """if True:
        import resource, signal
        from tensorlib import cache
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        cache.store("key", bytes(100_000))
    """
    assert python("-B", "-c", script).returncode == -signal.SIGXFSZ
    assert len(list(folder.iterdir())) == 2
    assert cache.load("key") == b"old"
    cache.clear()
    assert not list(folder.iterdir())


@posix_only
def test_a_full_disk_costs_only_the_caching(compiles, folder):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        outcomes = compiles(), compiles()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcomes == (True, True)
    assert not list(folder.iterdir())


def test_a_read_only_folder_is_still_read(compiles, monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    compiles("NUMBA")
    # Permissions would not stop a test that runs as root.
    monkeypatch.setattr(cache.tempfile, "mkstemp", refuse)
    monkeypatch.setattr(cache.os, "utime", refuse)
    assert not compiles("NUMBA")
    cache.store("key", b"payload")
    assert cache.load("key") is None


@native_modes
@posix_only
def test_a_home_where_nothing_can_be_made_means_no_cache(compiles, tmp_path, monkeypatch, mode):
    (tmp_path / "home").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("TENSORLIB_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert cache.directory() is None
    assert compiles(mode)


@posix_only
def test_a_user_without_a_home_leaves_no_folder_called_tilde(compiles, tmp_path, monkeypatch):
    for name in "HOME", "TENSORLIB_CACHE_DIR", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert compiles()
    assert not list(tmp_path.iterdir())


def test_another_processor_version_or_compiler_has_its_own_entry(compiles, monkeypatch):
    assert compiles("NUMBA") and compiles("C")
    with tl.config.change_flags(cxx=f"{'env' if os.name == 'posix' else ''} {tl.config.cxx} -O0"):
        assert compiles("C")
    target = native.current_target()
    other = target._replace(features=target.features | {"ANOTHER"})
    monkeypatch.setattr(native, "current_target", lambda: other)
    assert compiles("NUMBA")
    monkeypatch.setattr(cache, "__version__", "0")
    monkeypatch.setattr(cache, "library_digest", cache.library_digest.__wrapped__)
    assert compiles("NUMBA")


@posix_only
def test_the_folder_and_its_entries_are_private(folder):
    before = os.umask(0)
    try:
        cache.store("key", b"payload")
    finally:
        os.umask(before)
    assert [stat.S_IMODE(p.stat().st_mode) for p in (folder, *folder.iterdir())] == [0o700, 0o600]


@pytest.mark.parametrize("permissions", [0o770, 0o707, 0o1777])
@posix_only
def test_nothing_is_loaded_from_a_folder_that_others_can_write_to(compiles, folder, permissions):
    compiles()
    folder.chmod(permissions)
    with pytest.warns(UserWarning, match="Other users can write"):
        assert compiles()


@posix_only
def test_nothing_is_loaded_that_others_could_have_written(folder, monkeypatch):
    cache.store("open", b"payload")
    cache.store("closed", b"payload")
    (folder / "open.entry").chmod(0o666)
    assert (cache.load("open"), cache.load("closed")) == (None, b"payload")
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    with pytest.warns(UserWarning, match="Other users can write"):
        assert cache.load("closed") is None


def test_the_size_cap_evicts_what_was_used_longest_ago(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    for age, key in enumerate("abc"):
        cache.store(key, bytes(1000))
        os.utime(folder / f"{key}.entry", (age, age))
    cache.load("a")
    cache.store("d", bytes(1000))
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "d"]


def test_the_command_shows_and_clears(folder):
    cache.store("key", bytes(2**20))
    (folder / "notes.txt").touch()
    shown = python("-W", "error", "-m", "tensorlib.cache")
    assert (shown.stdout, shown.stderr) == (f"{folder}: 1 entries, 1.0 of 512 MiB\n", "")
    assert "usage" in python("-m", "tensorlib.cache", "clean").stderr
    assert "0 entries" in python("-m", "tensorlib.cache", "clear").stdout
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def digest(*outputs):
    inputs = sorted(explicit_graph_inputs(outputs), key=str)
    return fingerprint(Graph(inputs, outputs))[0]


def variations():
    """Graphs that are as alike as can be, and yet each need code of their own."""
    x, y, i, a = pt.vector("x"), pt.vector("y"), pt.lvector("i"), pt.matrix("a")
    rng = random.shared_rng().type("rng")
    same, other = pt.constant(np.ones(3)), pt.constant(np.zeros(3))
    long = np.arange(2000)
    yield from (x - y, y - x, x - x, x + 0.0, x + -0.0, x + 1.0, x + np.nextafter(1, 2))
    yield from (pt.exp(pt.tensor("x", shape=shape)) for shape in [(), (1,), (2,), (1, None)])
    yield from (pt.exp(pt.fvector("x")), i + 1, i + np.float32(1))
    yield from (x[[0, 1]], x[[1, 0]], x[1:], x[:1], x[::2], x[::-1], x[long], x[long[1:]])
    yield from (x[long] + y[long], x[long] + y[long[::-1]], x * same + same, x * same + other)
    yield from (a.sum(0), a.sum(1), a.prod(0), a.max(0), a.min(0), a.T, a.cumsum(0), a.cumsum(1))
    yield from (x[i].set(y), x[i].inc(y), x.astype("int32"), x.astype("uint32"))
    yield from (pt.searchsorted(x, y, side=side) for side in ("left", "right"))
    yield from (tl.linalg.solve_triangular(a, x, lower=lower) for lower in (True, False))
    yield from (tl.linalg.eigh(a)[which] for which in (0, 1))
    yield from (CheckAndRaise(error)(x, y) for error in (ValueError, KeyError))
    yield from (random.normal(x, size=size, rng=rng) for size in (None, 2, 3))
    yield from (random.laplace(x, rng=rng), random.normal(x, rng=rng, dtype="float32"))
    yield from (pt.special.polygamma(2, x), pt.special.log_gammainc(x, y))
    yield pt.special.log_gammaincc(x, y)
    for step in (lambda t, s: s + t), (lambda t, s: s - t), (lambda t, s: t - s):
        yield tl.scan(step, sequences=[x], outputs_info=[x[0]], return_updates=False)
        yield tl.compile.OpFromGraph([x, y], [step(x, y)])(x, y)
    for row in FUNCTIONS.values():
        yield row(*[i if row.kind == "bits" else x] * row.arity)[0]


def test_graphs_that_differ_have_different_digests():
    digests = [digest(x) for x in variations()]
    assert None not in digests
    assert len(set(digests)) == len(digests)
    assert digests == [digest(x) for x in variations()]


def test_known_values_enter_the_digest():
    n = pt.lscalar("n")
    plain, known = n + 1, n + 1
    known.known = 3
    assert digest(plain) != digest(known)


def test_floatx_enters_the_key(compiles):
    x = pt.dvector("x")
    tl.function([x], pt.exp(x))
    with tl.config.change_flags(floatX="float32"):
        tl.function([x], pt.exp(x))
    assert len(list(cache.directory().iterdir())) == 2


def test_constants_that_are_data_share_their_code(folder):
    x = pt.vector("x")
    for weights in np.arange(20.0), np.ones(20):
        order = np.argsort(np.sin(weights + np.arange(20)))
        assert_close(tl.function([x], (x * weights)[order])(np.ones(20)), weights[order])
    assert len(list(folder.iterdir())) == 1


def test_constants_that_are_data_decide_nothing():
    x = pt.scalar("x")
    assert tl.function([x], Assert()(x, np.ones(20, bool)))(1.0) == 1
    with pytest.raises(AssertionError):
        tl.function([x], Assert()(x, np.zeros(20, bool)))(1.0)


def test_exception_classes_of_one_name_stay_apart(monkeypatch):
    x, module = pt.scalar("x"), sys.modules[__name__]
    first, second = (type("Twin", (Exception,), {"__module__": __name__}) for _ in range(2))
    monkeypatch.setattr(module, "Twin", first, raising=False)
    for error in first, second, first:
        with pytest.raises(error):
            tl.function([x], CheckAndRaise(error)(x, x > 0)).jit_fn(np.array(-1.0))


def test_users_code_is_never_cached(folder):
    x = pt.dvector("x")
    for factor in 2, 3:
        times = tl.wrap_py(pt.dvector, pt.dvector)(lambda v, factor=factor: factor * v)
        assert tl.function([x], times(x))([1.0]) == factor
    assert not list(cache.directory().iterdir())


def jax_hits(monkeypatch):
    """Runs a function in JAX mode, and counts how much of its code came from a disk."""
    import jax.monitoring

    monkeypatch.setattr("tensorlib.link.jax.caching._MIN_SECONDS", 0)
    events, x = [], pt.vector("x")
    jax.monitoring.register_event_listener(listener := lambda event, **_: events.append(event))
    try:
        assert tl.function([x], (x * x).sum(), mode="JAX")([1.0, 2.0]) == 5
    finally:
        jax.monitoring.unregister_event_listener(listener)
    return events.count("/jax/compilation_cache/cache_hits")


def test_jax_mode_is_cached_and_the_users_own_jax_code_is_not(folder, monkeypatch):
    jax = pytest.importorskip("jax")
    settings = dict(jax.config.values)
    assert [jax_hits(monkeypatch) for _ in range(2)] == [0, 1]
    assert jax.config.values == settings
    entries = list((folder / "jax").iterdir())
    assert jax.jit(lambda x: x + 41)(1) == 42
    assert list((folder / "jax").iterdir()) == entries
    cache.clear()
    assert not list((folder / "jax").iterdir())


@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_users_jax_cache_settings_come_first(folder, tmp_path, monkeypatch, is_enabled):
    jax = pytest.importorskip("jax")
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    theirs = {
        "jax_enable_compilation_cache": is_enabled,
        "jax_compilation_cache_dir": str(tmp_path / "theirs") if is_enabled else None,
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    before = {name: jax.config.values[name] for name in theirs}
    try:
        for name, value in theirs.items():
            jax.config.update(name, value)
        assert [jax_hits(monkeypatch) for _ in range(2)] == [0, is_enabled]
    finally:
        for name, value in before.items():
            jax.config.update(name, value)
        reset_cache()
    assert not (folder / "jax").exists()
    assert bool(list(tmp_path.glob("theirs/*"))) == is_enabled
