"""The pool of worker threads, in the subset of `words`.

A job is a loop whose trips are independent, cut into chunks. The calling thread takes chunks from
the front and workers from the back, so each keeps to the same memory from one sweep to the next,
and a worker that is asleep or has no core delays nobody. Workers start with the first job.
"""

from __future__ import annotations

import ctypes
import functools
import os

from malt.runtime.native import frames, host, memory, posix, signals
from malt.runtime.native.cgroups import quotas
from malt.runtime.native.layout import FINISHED, PART_OUTBOX, SPARES, WORD, Context, Header
from malt.runtime.native.words import (
    Word,
    address_of,
    atomic_add,
    atomic_read,
    call_part,
    call_separate,
    compare_and_set,
    native,
    stack_words,
)

_CHUNKS_PER_THREAD = 4
_POLLS = 2000
"""A thread that waits looks this often before it offers its core to others."""
_YIELDS = 100
"""A worker sleeps after offering its core this many times, which is a few hundred microseconds."""


class Pool:
    """Word offsets. What threads write often has a cache line to itself."""

    THREADS, STARTED, BUSY, FUNCTION, ARGUMENTS, COUNT, CHUNKS = range(7)
    UNCLAIMED = 16
    """The first unclaimed chunk in the high half, and one past the last in the low half."""
    UNFINISHED, SLEEPERS, MUTEX = 32, 48, 64
    CONDITION = MUTEX + posix.OPAQUE_WORDS
    SIZE = CONDITION + posix.OPAQUE_WORDS


@native("lp")
def _has_work(pool: Word) -> Word:
    unclaimed = atomic_read(pool + WORD * Pool.UNCLAIMED)
    return unclaimed >> 32 < unclaimed & 0xFFFFFFFF


@native("vpl")
def _take_chunks(pool: Word, from_front: Word) -> None:
    while True:
        unclaimed = atomic_read(pool + WORD * Pool.UNCLAIMED)
        first = unclaimed >> 32
        end = unclaimed & 0xFFFFFFFF
        if first >= end:
            return
        rest = unclaimed + (1 << 32) if from_front else unclaimed - 1
        if compare_and_set(pool + WORD * Pool.UNCLAIMED, unclaimed, rest):
            # The job cannot end before this chunk does, so its fields hold still.
            chunk = first if from_front else end - 1
            size = pool[Pool.COUNT] // pool[Pool.CHUNKS]
            longer = pool[Pool.COUNT] - size * pool[Pool.CHUNKS]
            start = chunk * size + (chunk if chunk < longer else longer)
            call_part(
                pool[Pool.FUNCTION], pool[Pool.ARGUMENTS], start, start + size + (chunk < longer)
            )
            atomic_add(pool + WORD * Pool.UNFINISHED, -1)


@native("pp")
def _work(pool: Word) -> Word:
    while True:
        idle = 0
        while idle < _POLLS * _YIELDS and not _has_work(pool):
            idle += 1
            if idle // _POLLS * _POLLS == idle:
                posix.yield_core()
        if idle == _POLLS * _YIELDS:
            posix.lock(pool + WORD * Pool.MUTEX)
            atomic_add(pool + WORD * Pool.SLEEPERS, 1)
            if not _has_work(pool):
                posix.wait(pool + WORD * Pool.CONDITION, pool + WORD * Pool.MUTEX)
            atomic_add(pool + WORD * Pool.SLEEPERS, -1)
            posix.unlock(pool + WORD * Pool.MUTEX)
        _take_chunks(pool, 0)


@native("vp")
def _start_workers(pool: Word) -> None:
    pool[Pool.STARTED] = 1
    posix.init_mutex(pool + WORD * Pool.MUTEX, 0)
    posix.init_condition(pool + WORD * Pool.CONDITION, 0)
    thread = stack_words(1)
    for _ in range(pool[Pool.THREADS] - 1):
        if not posix.create_thread(thread, 0, address_of(_work), pool):
            posix.detach_thread(thread[0])


@native("vpppl")
def run_in_parts(context: Word, function: Word, arguments: Word, count: Word) -> None:
    """Call `function(arguments, start, stop)` on ranges that together make up `range(count)`."""
    pool = context[Context.THREADS]
    if count < 2 or pool[Pool.THREADS] < 2 or not compare_and_set(pool + WORD * Pool.BUSY, 0, 1):
        call_part(function, arguments, 0, count)
        return
    if not pool[Pool.STARTED]:
        _start_workers(pool)
    chunks = _CHUNKS_PER_THREAD * pool[Pool.THREADS]
    chunks = chunks if chunks < count else count
    pool[Pool.FUNCTION] = function
    pool[Pool.ARGUMENTS] = arguments
    pool[Pool.COUNT] = count
    pool[Pool.CHUNKS] = chunks
    pool[Pool.UNFINISHED] = chunks
    compare_and_set(pool + WORD * Pool.UNCLAIMED, atomic_read(pool + WORD * Pool.UNCLAIMED), chunks)
    if atomic_read(pool + WORD * Pool.SLEEPERS):
        posix.lock(pool + WORD * Pool.MUTEX)
        posix.broadcast(pool + WORD * Pool.CONDITION)
        posix.unlock(pool + WORD * Pool.MUTEX)
    _take_chunks(pool, 1)
    polls = 0
    while atomic_read(pool + WORD * Pool.UNFINISHED):
        polls += 1
        if polls > _POLLS:
            signals.poll(context)
            posix.yield_core()
    atomic_add(pool + WORD * Pool.BUSY, -1)


class Job:
    """A loop whose chunks may allocate and raise."""

    CONTEXT, FUNCTION, ARGUMENTS, LOCK, EARLIEST, STATUS, SIZE = range(7)


@native("vpll")
def _run_chunk(job: Word, start: Word, stop: Word) -> None:
    caller = job[Job.CONTEXT]
    context = stack_words(Context.OUTBOX + PART_OUTBOX)
    memory.start(context)
    spares = stack_words(SPARES)
    for slot in range(SPARES):
        spares[slot] = 0
    context[Context.SPARES] = spares
    context[Context.WATCH] = caller[Context.WATCH]
    context[Context.LOCKS] = caller[Context.LOCKS]
    context[Context.THREADS] = caller[Context.THREADS]
    frames.begin_frames(context, caller[Context.DEEPEST])
    status = call_separate(job[Job.FUNCTION], job[Job.ARGUMENTS], start, stop, context)
    while not compare_and_set(job + WORD * Job.LOCK, 0, 1):
        posix.yield_core()
    caller[Context.ALLOCATIONS] += context[Context.ALLOCATIONS]
    if status != FINISHED and start < job[Job.EARLIEST]:
        job[Job.EARLIEST] = start
        job[Job.STATUS] = status
        frames.drop_trail(caller)
        caller[Context.TRAIL] = context[Context.TRAIL]
        context[Context.TRAIL] = 0
        for word in range(PART_OUTBOX):
            caller[Context.OUTBOX + word] = context[Context.OUTBOX + word]
    atomic_add(job + WORD * Job.LOCK, -1)
    frames.drop_trail(context)
    memory.finish(context)
    for slot in range(SPARES):
        if spares[slot]:
            host.free(spares[slot][Header.BLOCK])


@native("ipppl")
def run_separately(context: Word, function: Word, arguments: Word, count: Word) -> Word:
    """Like `run_in_parts`, with a context for each range. Gives the first error's status."""
    job = stack_words(Job.SIZE)
    job[Job.CONTEXT] = context
    job[Job.FUNCTION] = function
    job[Job.ARGUMENTS] = arguments
    job[Job.LOCK] = 0
    job[Job.EARLIEST] = count
    job[Job.STATUS] = FINISHED
    run_in_parts(context, address_of(_run_chunk), job, count)
    return job[Job.STATUS]


def thread_count() -> int:
    """`MALT_NUM_THREADS`; or else the cores that this process may use, up to `OMP_NUM_THREADS`."""
    if setting := os.environ.get("MALT_NUM_THREADS"):
        if not setting.isdecimal() or not 1 <= int(setting) <= 1024:
            raise ValueError(f"MALT_NUM_THREADS must be a number from 1 to 1024, not {setting!r}")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limits = [int(outermost)] if outermost.isdecimal() and int(outermost) else []
    return min(cores or 1, *limits, *quotas(), 1024)


@functools.cache
def pool_address() -> int:
    words = (ctypes.c_int64 * Pool.SIZE)()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(words))  # workers use it until the process ends

    def reset() -> None:
        words[:] = [thread_count(), *[0] * (Pool.SIZE - 1)]

    reset()
    os.register_at_fork(after_in_child=reset)  # a child has no workers, and starts its own
    return ctypes.addressof(words)
