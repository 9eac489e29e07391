"""The code that shares a loop's pieces among a team of threads (see `threads.py`), in the IR.

Threads claim pieces one at a time, and the caller is one of them. It never waits for a piece that
has not begun, so the loop ends even if no worker ever runs.
"""

from tensorlib.native.ir import INDEX, POINTER, Builder, Pointer, Procedure, Type, Value, prune
from tensorlib.native.threads import MAX_PIECES, Team
from tensorlib.native.verify import is_verifying, verify_procedures

# An idle worker offers its processor to others this many times, and then ends. That takes a few
# hundred microseconds: longer than a sampler needs between gradients, and ten times what it costs
# to start the thread again.
_IDLE_YIELDS = 1000
# The caller checks this many times for the last pieces, about as long as a short piece takes,
# before it too offers its processor: a worker may be waiting for that very one.
_EAGER_CHECKS = 50_000
# Threads that call at the same time, such as another sampler's chains, probably fill the
# processors. For this many loops after two have met, no workers are asked.
_CROWDED_LOOPS = 16
_FOREVER = 2**62


def runtime_procedures() -> list[Procedure]:
    """The procedures of the runtime. `run_pieces` is the exported one."""
    procedures = [_write_work(), _write_serve(), _write_run_pieces()]
    for procedure in procedures:
        prune(procedure.body, set())
    if is_verifying():
        verify_procedures(procedures)
    return procedures


class _Fields:
    """Pointers to the fields of a `Team`, as attributes."""

    def __init__(self, team: Value) -> None:
        self._bytes = Pointer(team, "uint8")

    def __getattr__(self, name: str) -> Pointer:
        return Pointer((self._bytes + getattr(Team, name).offset).address, "int64")


def _address_in(field: Pointer) -> Value:
    return Pointer(field.address, "ptr").load()


def _write_work() -> Procedure:
    """Write `work(team, seat, serve)`, which runs pieces until none is left, and counts them.

    Each seat starts at its own share of the pieces, so it finds their data in its cache next time.
    """
    b = Builder("work", [POINTER, INDEX, POINTER], INDEX, has_fma=False, is_exported=False)
    address, seat, serve = b.parameters
    team = _Fields(address)
    done, job, scratch = (b.local("int64", initial=n) for n in (0, -1, 0))
    first = seat * team.pieces.atomic_load() // (team.workers.atomic_load() + 1)
    with b.loop(MAX_PIECES) as step:
        piece = (first + step) & (MAX_PIECES - 1)
        bit = b.const(1) << piece
        with (
            b.when((team.unclaimed.atomic_load() & bit).ne(0)),
            b.when((team.unclaimed.atomic("and", ~bit) & bit).ne(0)),
        ):
            # The job may have changed up to the claim, but now it lasts until this piece is done.
            # No other thread has the piece that this one claimed first, so that names its scratch.
            scratch.set(b.select(job.value.eq(team.job.load()), scratch.value, piece))
            job.set(team.job.load())
            _recruit(b, address, serve)
            arguments = _address_in(team.context), piece, scratch.value
            b.call(_address_in(team.procedure), INDEX, *arguments)
            team.unfinished.atomic("add", -1)
            done.set(done.value + 1)
    b.finish(done.value)
    return b.procedure


def _recruit(b: Builder, address: Value, serve: Value) -> None:
    """Start one more worker, if there is room and work for it. Each worker does so in turn.

    One that the system refuses to start keeps its place, so that it is not asked for again.
    """
    team = _Fields(address)
    room = b.min(team.size.load(), team.pieces.atomic_load()) - 1
    with b.when((team.workers.atomic_load() < room) & team.unclaimed.atomic_load().ne(0)):
        has_room = team.workers.atomic("add", 1) < room
        with b.when(has_room):
            b.call(_address_in(team.start_thread), None, serve, address)
        with b.when(~has_room):
            team.workers.atomic("add", -1)


def _write_serve() -> Procedure:
    """Write `serve(team)`, the life of a worker."""
    b = Builder("serve", [POINTER], INDEX, has_fma=False, is_exported=False)
    (address,) = b.parameters
    team, idle = _Fields(address), b.local("int64", initial=0)
    seat = team.seats.atomic("add", 1) + 1
    with b.loop(_FOREVER):
        with b.when(team.unclaimed.atomic_load().ne(0)):
            done = b.call("work", INDEX, address, seat, b.procedure_address("serve"))
            idle.set(b.select(done > 0, 0, idle.value))
        idle.set(idle.value + 1)
        with b.when(idle.value > _IDLE_YIELDS):
            b.leave_loop()
        b.call(_address_in(team.yield_processor), Type("int32"))
    team.seats.atomic("add", -1)
    team.workers.atomic("add", -1)
    b.finish(0)
    return b.procedure


def _write_run_pieces() -> Procedure:
    """Write `run_pieces(procedure, context, pieces, common_team)`."""
    parameters = [POINTER, POINTER, INDEX, POINTER]
    b = Builder("run_pieces", parameters, INDEX, has_fma=False, is_exported=True)
    procedure, context, pieces, common = b.parameters
    own = b.call(
        _address_in(_Fields(common).get_own_team), POINTER, _address_in(_Fields(common).key)
    )
    address = b.select(own.bits_as("int64").eq(0), common, own)
    team = _Fields(address)

    is_owner = b.local("bool", initial=False)
    with b.when(team.size.load() > 1):
        is_owner.set(team.is_taken.atomic("exchange", 1).eq(0))
        with b.when(~is_owner.value):
            team.crowded.atomic("exchange", _CROWDED_LOOPS)
    is_shared = is_owner.value & (team.crowded.atomic_load() <= 0)
    with b.when(is_shared):
        Pointer(team.procedure.address, "ptr").store(procedure)
        Pointer(team.context.address, "ptr").store(context)
        team.job.store(team.job.load() + 1)
        team.pieces.atomic("exchange", pieces)
        team.unfinished.atomic("exchange", pieces)
        team.unclaimed.atomic("exchange", (b.const(2) << (pieces - 1)) - 1)
        b.call("work", INDEX, address, b.const(0), b.procedure_address("serve"))
        with b.loop(_FOREVER) as checks:
            with b.when(team.unfinished.atomic_load().eq(0)):
                b.leave_loop()
            with b.when(checks > _EAGER_CHECKS):
                b.call(_address_in(team.yield_processor), Type("int32"))
    with b.when(~is_shared), b.loop(pieces) as piece:
        b.call(procedure, INDEX, context, piece, b.const(0))
    with b.when(is_owner.value):
        team.crowded.atomic("add", b.select(is_shared, 0, -1))
        team.is_taken.atomic("exchange", 0)
    b.finish(0)
    return b.procedure
