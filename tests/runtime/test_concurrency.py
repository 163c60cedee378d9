import multiprocessing
import os
import pickle
import subprocess
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import require_program, run_python

import npugen
from npugen.resources import HEADERS

# Small integers, so that every order of summing gives the same.
X = np.random.default_rng(0).integers(-9, 9, (2000, 500)).astype(np.float32)
SQUARES = (X * X).sum(axis=1)


@pytest.fixture(autouse=True)
def four_threads():
    before = npugen.get_num_threads()
    npugen.set_num_threads(4)
    yield
    npugen.set_num_threads(before)


def test_many_threads_call_at_once_while_the_count_changes(lib):
    def call(k):
        npugen.set_num_threads(1 + k % 5)
        return lib.heavy(X[k:]), lib.add(X[k:])

    with ThreadPoolExecutor(6) as pool:
        for k, (squares, plus_two) in enumerate(pool.map(call, range(60))):
            assert_array_equal(squares, SQUARES[k:])
            assert np.array_equal(plus_two, X[k:] + 2)


def test_a_kernel_runs_without_the_gil(lib):
    code = """
import sys, threading, numpy as np, npugen
heavy = npugen.load(sys.argv[1]).heavy
x = np.broadcast_to(np.ones(10_000, np.float32), (50_000, 10_000))
heavy(x[:1])
sys.setswitchinterval(1000)  # From here on, a thread gives up the GIL only of its own accord.
finished = []
worker = threading.Thread(target=lambda: finished.append(heavy(x)))
worker.start()
print(len(finished))
worker.join()
"""
    assert run_python(code, lib.build_folder.path) == "0\n"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_in_the_middle_of_a_call_has_threads_of_its_own(lib):
    def child():
        assert_array_equal(lib.heavy(X), SQUARES)
        assert len(os.listdir("/proc/self/task")) > 1  # noqa: PTH208

    def keep_calling():
        while not done.is_set():
            lib.add(X)

    done = threading.Event()
    lib.heavy(X)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_calling)
        children = [
            multiprocessing.get_context("fork").Process(target=child, daemon=True) for _ in range(5)
        ]
        for process in children:
            process.start()
            process.join(60)
        done.set()
    assert [process.exitcode for process in children] == [0] * 5


def test_the_thread_count_comes_from_the_environment_or_the_usable_cores():
    show = "import npugen; print(npugen.get_num_threads())"
    assert run_python(show, NPUGEN_NUM_THREADS="3") == "3\n"
    pinned = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); " + show
    assert run_python(pinned, NPUGEN_NUM_THREADS="") == "1\n"
    with pytest.raises(AssertionError, match="NPUGEN_NUM_THREADS must be a whole number"):
        run_python(show, NPUGEN_NUM_THREADS="many")
    with pytest.raises(ValueError, match="at least 1"):
        npugen.set_num_threads(0)


def test_operators_and_libraries_pickle(lib):
    assert_array_equal(pickle.loads(pickle.dumps(lib)).heavy(X), SQUARES)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_array_equal(pool.submit(lib.heavy, X).result(), SQUARES)


def stress_program(folder, *flags):
    source, program = Path(__file__).with_name("stress.c"), folder / "stress"
    command = [require_program("gcc"), "-O1", *flags, f"-I{HEADERS}", source, "-o", program, "-lm"]
    subprocess.run(command, check=True)
    return program


def test_the_allocator_works_in_a_process_that_has_no_thread_specific_key_left(tmp_path):
    assert subprocess.run([stress_program(tmp_path), "no keys"], timeout=300).returncode == 0


@pytest.mark.slow
def test_the_pool_and_the_allocator_under_thread_sanitizer(tmp_path):
    program = stress_program(tmp_path, "-g", "-fsanitize=thread")
    # The sanitizer cannot cope with every random layout of addresses.
    command = [require_program("setarch"), "--addr-no-randomize", program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
