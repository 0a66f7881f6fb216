"""The pool of threads, and the hold on BLAS: across threads, forks and Ctrl-C."""

import itertools
import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from fsdr_gpu import FSDRSMOTE, RNSMOTE, SMOTE, SVMSMOTE
from fsdr_gpu._array import threads
from fsdr_gpu._array.devices import HOST_DEVICE as HOST
from fsdr_gpu._array.locks import brief_lock
from fsdr_gpu._array.threads import _pool, map_pieces, run_on, set_holding, thread_count

X, y = np.random.default_rng(0).normal(size=(240, 4)), np.arange(240) < 40
forks = pytest.mark.skipif(sys.platform != "linux", reason="forks")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def counts(*_):
    return {library.get() for library in threads.blas_libraries()}


def stand_in(state, is_per_thread=False):
    """A library that keeps its count, which is 2 at first, as an attribute of `state`."""
    return threads.Blas(
        lambda: getattr(state, "count", 2), lambda n: setattr(state, "count", n), is_per_thread
    )


@pytest.fixture(params=["installed", "per thread"])
def two_threads(request, monkeypatch):
    """BLAS at two threads: the real one, and a stand-in with a count for each thread, as MKL."""
    if request.param == "per thread":
        library = stand_in(threading.local(), is_per_thread=True)
        monkeypatch.setattr(threads, "blas_libraries", lambda: [library])
    _pool.cache_clear()
    with threadpool_limits(2 if request.param == "installed" else 1, "blas"):
        if counts() != {2}:
            pytest.skip("needs a BLAS that can be set to two threads")
        yield
    _pool.cache_clear()


@contextmanager
def held_by_another_thread():
    with ThreadPoolExecutor(1) as other:
        other.submit(set_holding, True).result()
        yield other
        other.submit(set_holding, False).result()


def in_forked_child(function):
    with multiprocessing.get_context("fork").Pool(1) as child:
        return child.apply_async(function).get(timeout=60)


def test_blas_is_serial_inside_and_in_the_pool_and_restored_after(two_threads):
    def inside():
        assert run_on(HOST, thread_count) == 2
        assert counts() == {1}
        assert map_pieces(counts, range(6), HOST) == [{1}] * 6
        assert map_pieces(lambda _: thread_count(), range(6), HOST) == [2] * 6

    run_on(HOST, inside)
    assert counts() == {2}


def test_holds_that_overlap_end_in_any_order(two_threads):
    with held_by_another_thread() as other:
        assert other.submit(counts).result() == {1}
        assert run_on(HOST, counts) == {1}
        assert other.submit(counts).result() == {1}
        set_holding(True)
    assert counts() == {1}
    set_holding(False)
    assert counts() == {2}


def test_another_threads_passing_limit_is_not_made_permanent(monkeypatch):
    library = stand_in(threading.Event())
    monkeypatch.setattr(threads, "blas_libraries", lambda: [library])
    library.set(1)
    run_on(HOST, library.set, 4)
    assert counts() == {4}
    run_on(HOST, library.set, 3)
    assert counts() == {3}


@pytest.mark.parametrize(("stated", "expected"), [("3", 3), ("2,4", 2), ("0", 6), ("many", 6)])
def test_without_control_of_blas_the_environment_sets_the_limit(monkeypatch, stated, expected):
    monkeypatch.setattr(threads, "blas_libraries", list)
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "6")
    monkeypatch.setenv("OMP_NUM_THREADS", stated)
    assert run_on(HOST, thread_count) == expected


def test_nested_pieces_run_in_the_thread_that_asks(two_threads):
    def threads_of_inner_pieces(_):
        return {threading.get_ident(), *map_pieces(lambda _: threading.get_ident(), range(4), HOST)}

    assert [len(used) for used in map_pieces(threads_of_inner_pieces, range(5), HOST)] == [1] * 5


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_in_any_thread_reaches_the_caller_and_stops_the_rest(two_threads, failing):
    both_working, begun = threading.Barrier(2, timeout=60), []

    def work(piece):
        begun.append(piece)
        if piece < 2:
            both_working.wait()
            if piece == failing:
                raise ZeroDivisionError
        time.sleep(0.001)

    with pytest.raises(ZeroDivisionError):
        map_pieces(work, range(10_000), HOST)
    assert len(begun) < 10_000
    assert map_pieces(lambda _: both_working.wait() >= 0, range(2), HOST) == [True, True]


def test_ctrl_c_at_any_line_restores_blas(two_threads, monkeypatch):
    # A trace function can raise just before a `with` lets go of a lock, which a signal cannot.
    monkeypatch.setattr(threads, "brief_lock", nullcontext)
    sampler = SMOTE()

    def interrupt_at(step):
        steps = itertools.count()

        def trace(frame, event, argument):
            if not frame.f_globals["__name__"].endswith("_array.threads"):
                return None
            if next(steps) == step:
                raise KeyboardInterrupt
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            sampler.fit(X, y)
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(before)
        return False

    sampler.fit(X, y)
    for step in itertools.count():
        if not interrupt_at(step):
            break
        assert (counts(), threads._holders) == ({2}, set()), step
    assert step > 20


def test_sampling_leaves_blas_alone_unless_it_searches(monkeypatch):
    sampler, changes = FSDRSMOTE().fit(X, y), []
    sampler.sample(1), sampler.sample(1, random_state=0)
    monkeypatch.setattr(threads, "set_holding", changes.append)
    sampler.sample(500), sampler.sample(500, random_state=1)
    assert changes == []


def test_the_users_estimators_keep_their_blas_threads(two_threads):
    seen = []

    class Clusterer:
        def fit_predict(self, rows):
            seen.append(counts())
            return np.zeros(len(rows), int)

    class Machine(SVC):
        def fit(self, X, y):
            seen.append(counts())
            return super().fit(X, y)

    FSDRSMOTE(clusterer=Clusterer()).fit_resample(X, y)
    RNSMOTE(dbscan_estimator=Clusterer()).fit_resample(X, y)
    SVMSMOTE(svm_estimator=Machine()).fit_resample(X, y)
    assert seen == [{2}] * 3


def resample_and_count():
    return len(FSDRSMOTE().fit_resample(X, y)[0]), map_pieces(abs, range(5), HOST), counts()


@forks
def test_a_child_forked_during_another_threads_call_works_and_has_its_threads(two_threads):
    expected = resample_and_count()
    with held_by_another_thread():
        assert in_forked_child(resample_and_count) == expected


@forks
def test_a_fork_waits_for_the_lock():
    is_taken = threading.Event()

    def hold_briefly():
        with brief_lock():
            is_taken.set()
            threading.Event().wait(0.2)

    threading.Thread(target=hold_briefly).start()
    is_taken.wait()
    assert in_forked_child(resample_and_count)[0] == 400


AFTER_THE_MAIN_THREAD = """
import threading, numpy as np
from fsdr_gpu import FSDRSMOTE
from fsdr_gpu._array import threads

threads.thread_count = lambda device: 2
X, y = np.random.default_rng(0).normal(size=(60_000, 16)), np.arange(60_000) % 20 == 0
expected = FSDRSMOTE(random_state=0).fit_resample(X, y)[0]

def job():
    threading.main_thread().join()
    print(np.array_equal(FSDRSMOTE(random_state=0).fit_resample(X, y)[0], expected))

threading.Thread(target=job).start()
"""


def test_a_thread_that_outlives_the_main_one_gets_the_same_rows():
    command = [sys.executable, "-c", AFTER_THE_MAIN_THREAD]
    child = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert child.stdout == "True\n", child.stderr
