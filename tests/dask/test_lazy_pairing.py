"""Dask input whose rows come in another order on each computation."""

import multiprocessing
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_array_equal

from fsdr_gpu import FSDRSMOTE
from tests.helpers import NO_DASHBOARD

pytestmark = pytest.mark.filterwarnings("ignore:Computing mixed collections", "ignore:.*fork")
RNG = np.random.default_rng(0)
LABELS = RNG.choice(3, 600, p=[0.8, 0.1, 0.1])
# A row's class can be read from "a", so a wrong label shows.
TABLE = pd.DataFrame(
    {
        "a": 100 * LABELS + RNG.standard_exponential(600) ** 2 / 4,
        "tied": RNG.integers(20, size=600),
        "id": RNG.permutation(600),
        "label": LABELS,
    }
)
FEATURES = ["a", "id"]
STEPS = {
    "shuffle": lambda frame: frame.shuffle("tied"),
    "shuffle without index": lambda frame: frame.shuffle("tied", ignore_index=True),
    "set_index": lambda frame: frame.set_index("tied"),
    "sort_values": lambda frame: frame.sort_values("tied"),
    "join": lambda frame: frame.drop(columns="label").merge(frame[["id", "label"]], on="id"),
}


@pytest.fixture(scope="module", params=["local", "cluster"])
def scheduler(request):
    if request.param == "local":
        yield None
        return
    options = {"host": "127.0.0.1", "protocol": "tcp", **NO_DASHBOARD}
    with Client(n_workers=2, threads_per_worker=1, processes=False, **options) as client:
        yield client


def lazy_table():
    return dd.from_pandas(TABLE, npartitions=3)


def assert_paired(X, y):
    assert_array_equal(np.asarray(X)[:, 0] // 100, y)
    assert np.bincount(y).tolist() == [np.sum(LABELS == 0)] * 3


def in_a_new_order(part):
    """What a shuffle does to a partition at times, done every time."""
    return part.sample(frac=1, random_state=RNG)


@pytest.mark.parametrize("step", STEPS)
def test_outputs_computed_apart_stay_paired(scheduler, step):
    frame = STEPS[step](lazy_table())
    X_out, y_out = FSDRSMOTE().fit_resample(frame[FEATURES], frame["label"])
    for _ in range(2):
        X, y = X_out.compute(), y_out.compute()
        assert_paired(X, y)
        assert X.index.equals(y.index)
    if step in ("shuffle", "sort_values"):
        pd.testing.assert_frame_equal(X[:600].sort_index(), TABLE[FEATURES])
    if step in ("set_index", "sort_values"):
        assert TABLE.set_index("id")["tied"][X["id"][:600]].is_monotonic_increasing


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("kinds", ["frame and array", "array and series", "arrays", "in memory"])
def test_separate_runs_of_a_shuffle_are_refused_and_persist_mends_that(scheduler, step, kinds):
    def split(frame):
        X, y = frame[["a"]], frame["label"]
        return {
            "frame and array": lambda: (X, y.values),
            "array and series": lambda: (X.values, y),
            "arrays": lambda: (X.values, y.values),
            "in memory": lambda: (X, y.compute().to_numpy()),
        }[kinds]()

    frame = STEPS[step](lazy_table())
    with pytest.raises(ValueError, match=r"persist\(\)"):
        FSDRSMOTE().fit(*split(frame))
    X_out, y_out = FSDRSMOTE().fit_resample(*split(frame.persist()))
    assert_paired(X_out.compute(), y_out.compute())


FIXED_ORDERS = {
    "unique index": lambda frame: frame.set_index("id", drop=False),
    "unique sort key": lambda frame: frame.sort_values("id", ascending=False),
    "shuffled statistic": lambda frame: frame.assign(
        id=frame["id"] + frame["tied"].drop_duplicates(split_out=2).sum()
    ),
}


@pytest.mark.parametrize("step", FIXED_ORDERS)
def test_a_shuffle_that_leaves_no_doubt_about_the_order_is_accepted(scheduler, step):
    frame = FIXED_ORDERS[step](lazy_table())
    X_out, y_out = FSDRSMOTE().fit_resample(frame[FEATURES], frame["label"].values)
    assert_paired(X_out.compute(), y_out.compute())


def test_an_array_rechunked_between_workers_is_accepted(scheduler):
    X = da.from_array(TABLE[FEATURES].to_numpy(), (600, 1))
    X = X.rechunk((200, 2), method="p2p" if scheduler else "tasks")
    assert_paired(*dask.compute(*FSDRSMOTE().fit_resample(X, LABELS)))


def test_a_sampler_on_a_cluster_tells_a_forked_child_what_to_do(scheduler):
    if sys.platform != "linux" or scheduler is None:
        pytest.skip("needs a cluster and a fork")
    sampler = FSDRSMOTE().fit(lazy_table()[FEATURES], lazy_table()["label"])

    def expect_the_remedy():
        with pytest.raises(RuntimeError, match="class_models_ once"):
            sampler.sample(1, label=1)

    child = multiprocessing.get_context("fork").Process(target=expect_the_remedy, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("step", [*STEPS, "none"])
@pytest.mark.parametrize("as_arrays", [False, True])
def test_an_order_that_changes_every_time_is_restored(step, as_arrays):
    with dask.config.set(scheduler="threads", **{"dataframe.shuffle.method": "disk"}):
        frame = STEPS.get(step, lambda frame: frame)(lazy_table()).map_partitions(in_a_new_order)
        table = frame[["a", "label"]].values
        X, y = (table[:, :1], table[:, 1]) if as_arrays else (frame[["a"]], frame["label"])
        X_out, y_out = FSDRSMOTE().fit_resample(X, y)
        assert_paired(X_out.compute(), np.asarray(y_out.compute(), int))


def test_noise_is_dropped_after_a_shuffle_if_the_index_names_each_row():
    with dask.config.set(scheduler="threads", **{"dataframe.shuffle.method": "disk"}):
        frame = lazy_table().shuffle("tied").map_partitions(in_a_new_order)
        sampler = FSDRSMOTE(drop_noise=True, literal=True)  # its noise is the same in any order
        X = sampler.fit_resample(frame[["a"]], frame["label"])[0].compute()
    models = sampler.fit(TABLE[["a"]], LABELS).class_models_.values()
    noise = np.concatenate([model.noise_indices for model in models])
    assert set(TABLE.index.difference(X.index)) == set(noise) != set()


def test_rows_that_move_between_partitions_are_refused():
    rng = np.random.default_rng(0)
    table = dask.delayed(lambda: rng.permutation(TABLE[["a", "label"]].to_numpy()))()
    table = da.from_delayed(table, (600, 2), float).rechunk((100, 2))
    with dask.config.set(scheduler="sync"):
        for output in FSDRSMOTE().fit_resample(table[:, :1], table[:, 1]):
            with pytest.raises(ValueError, match=r"of a partition changed.*persist\(\)"):
                output.compute()
