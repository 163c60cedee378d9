"""Ctrl-C ends a kernel that would run for hours. A child that ignores it meets the timeout."""

import pytest
from support import run_python

SPECS = """
op: total
inputs:
  x: {shape: [M, N], dtype: float32}
outputs:
  y: {shape: [M], dtype: x}
compute: |
  y[i] = sum(x[i, k] for k in N)
---
op: cubic
doc: Small arguments and much work, with memory borrowed for `e`.
inputs:
  x: {shape: [N], dtype: float32}
outputs:
  y: {shape: [N], dtype: x}
compute: |
  e[i] = exp(x[i])
  y[i] = sum(max(e[i] * e[j], e[k]) for j in N for k in N)
---
op: count
doc: A loop that no array is as long as, and that threads cannot share.
inputs:
  n: {shape: [], dtype: int64}
outputs:
  y: {shape: [], dtype: n}
compute: |
  y = scramble(k for k in range(n))
---
reducer: scramble
state: [h]
identity: h = 1
combine: h = (a.h ^ b.h) * 31
"""

PRELUDE = """
import os, signal, sys, threading, time, numpy as np, npugen
lib = npugen.load(sys.argv[1])
signal.signal(signal.SIGINT, signal.default_int_handler)
ones = lambda *shape: np.broadcast_to(np.float32(1), shape)
lib.total(ones(1, 1)), lib.cubic(ones(1)), lib.count(np.int64(1))

def press_ctrl_c(send=lambda: os.kill(os.getpid(), signal.SIGINT)):
    '''Once the main thread has been computing for a while.'''
    clock = time.pthread_getcpuclockid(threading.main_thread().ident)
    start = time.clock_gettime(clock)
    def wait():
        while time.clock_gettime(clock) < start + 0.03:
            time.sleep(0.005)
        send()
    threading.Thread(target=wait).start()

def is_interrupted(call, *args, **how):
    try:
        press_ctrl_c(**how)
        call(*args)
    except KeyboardInterrupt:
        return True
"""


@pytest.fixture(scope="module")
def run(build_text):
    folder = build_text(SPECS).build_folder.path
    return lambda code, threads: run_python(
        PRELUDE + code, folder, timeout=60, NPUGEN_NUM_THREADS=str(threads)
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_raises_and_later_calls_are_right(run, threads):
    code = """
x = np.arange(6e6, dtype=np.float32).reshape(-1, 3) % 7
for call, argument in [
    (lib.total, ones(1, 10**15)),
    (lib.total, ones(10**5, 10**10)),
    (lib.cubic, np.zeros(300_000, np.float32)),
    (lib.count, np.int64(2**62)),
]:
    assert is_interrupted(call, argument)
    assert (lib.total(x) == x.sum(axis=1)).all()
assert is_interrupted(lambda: any(False for _ in iter(int, 1)))
"""
    run(code, threads)


def test_the_signal_may_reach_another_thread(run):
    code = """
to_itself = lambda: signal.pthread_kill(threading.get_ident(), signal.SIGINT)
assert is_interrupted(lib.total, ones(4, 10**15), send=to_itself)
"""
    run(code, 2)


def test_borrowed_memory_is_given_back(run):
    code = """
x = np.zeros(4_000_000, np.float32)
def mapped_after(rounds):
    assert all(is_interrupted(lib.cubic, x) for _ in range(rounds))
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
before = mapped_after(3)
assert mapped_after(8) - before < 2 * x.nbytes
"""
    run(code, 2)


def test_a_handler_that_raises_nothing_runs_during_the_call_and_the_result_is_whole(run):
    code = """
n, seen = np.array(2**62), []
def shorten(*_):
    seen.append(1)
    n[()] = 100
signal.signal(signal.SIGINT, shorten)
press_ctrl_c()
assert lib.count(n) == lib.count(np.int64(100)) and seen == [1]
"""
    run(code, 1)
