import tracemalloc
from xml.etree import ElementTree

import dask.array as da
import imblearn.combine
import imblearn.over_sampling
import imblearn.under_sampling
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import scipy.stats
from imblearn import FunctionSampler
from sklearn.base import clone

from fsdr_gpu import FSDRSMOTE, SMOTE
from fsdr_gpu.evaluation import audit
from tests.helpers import SAMPLERS, blobs


def sampler_of(function):
    return FunctionSampler(func=function, validate=False)


def adding(rows):
    """A sampler that appends `rows` to class 1."""

    def append(X, y):
        joined = pd.concat([X, rows]) if isinstance(X, pd.DataFrame) else np.vstack([X, rows])
        return joined, np.append(y, [1] * len(rows))

    return sampler_of(append)


def customers(n_rows=1500):
    rng = np.random.default_rng(0)
    columns = {
        "age": rng.normal(45, 12, n_rows),
        "income": np.where(rng.random(n_rows) < 0.1, np.nan, rng.lognormal(10, 0.5, n_rows)),
        "claims": np.where(rng.random(n_rows) < 0.7, 0, rng.lognormal(9, 1, n_rows)),
        "children": rng.poisson(1, n_rows),
        "owner": rng.random(n_rows) < 0.4,
        r"$\city$": rng.choice(["Oslo", "Rome", r"$\bad$"], n_rows),
        "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n_rows), "D"),
    }
    return pd.DataFrame(columns), (rng.random(n_rows) < 0.15).astype(int)


def without_zeros(X, y):
    """Copies of the rare rows, in which every claim is another row's positive one."""
    new = pd.concat([X[y == 1]] * 3)
    return new.assign(claims=np.resize(X["claims"][(y == 1) & (X["claims"] > 0)], len(new)))


def test_a_column_that_lost_its_zeros_comes_first():
    X, y = customers()
    report = audit(adding(without_zeros(X, y)), X, y)

    assert report.columns.index[0] == "claims"
    worst = report.columns.iloc[0]
    assert worst[["distorted", "common_value", "common_new"]].tolist() == [True, 0, 0]
    assert report.columns["distorted"].sum() == 1
    assert f"column 'claims': value 0 in 0% against {worst['common_real']:.0%}" in str(report)
    assert str(report).splitlines()[0].endswith("distorted: shifted values.")


def test_a_notebook_gets_the_headline_then_tables_with_names_as_text():
    X, y = customers()
    X, new = (rows.rename(columns={"claims": "<b>"}) for rows in (X, without_zeros(X, y)))
    report = audit(adding(new), X, y)

    page = ElementTree.fromstring(report._repr_html_())

    assert next(page.itertext()) == str(report).splitlines()[0]
    findings, classes = page.iter("table")
    assert set(report.findings.loc[0, ["change", "next_step"]]) <= set(findings.itertext())
    assert str(len(new)) in classes.itertext()


@pytest.mark.parametrize(
    ("n_real", "n_zeros", "expected"), [(400, 3, True), (400, 4, False), (10, 3, False)]
)
def test_lost_zeros_count_where_they_are_many_and_more_than_chance(n_real, n_zeros, expected):
    X = np.tile([0.0, 0.0, 1.0, 2.0], n_real // 2)[:, None]
    y = np.arange(len(X)) < n_real
    new = np.tile([0.0] * n_zeros + [1.0, 2.0] * 4, (40, 1))[:, :10].reshape(-1, 1)
    assert audit(adding(new), X, y.astype(int)).columns["distorted"].tolist() == [expected]


def test_copies_distort_nothing():
    report = audit(imblearn.over_sampling.RandomOverSampler(random_state=0), *customers())
    assert report.classes.loc[1, "copies"] == 1
    assert report.columns["distortion"].max() < 0.05
    assert "No column is distorted" in str(report)


@pytest.mark.parametrize("seed", range(3))
def test_the_statistics_are_those_of_pandas_and_scipy(seed):
    rng = np.random.default_rng(seed)

    def table(n_rows, power):
        cells = rng.normal(size=(n_rows, 4)) ** power
        cells[:, 1], cells[:, 2] = cells[:, 1].round(), cells[:, 2].clip(0) + 1e9
        cells[rng.random(n_rows) < 0.1 * power, 3] = np.nan
        return cells

    X, y, new = table(200, 1), np.arange(200) % 2, table(70, 3)

    found = audit(adding(new), X, y).columns.sort_index()

    for side, rows in (("real", pd.DataFrame(X[y == 1])), ("new", pd.DataFrame(new))):
        np.testing.assert_allclose(found[f"mean_{side}"], rows.mean())
        np.testing.assert_allclose(found[f"std_{side}"], rows.std(ddof=0), 1e-6)
        np.testing.assert_allclose(found[f"missing_{side}"], rows.isna().mean())
        np.testing.assert_array_equal(found[f"levels_{side}"], rows.nunique())
        assert found.loc[2, f"common_{side}"] == pytest.approx((rows[2] == 1e9).mean())
    assert found.loc[0, "distortion"] == pytest.approx(
        scipy.stats.ks_2samp(X[y == 1, 0], new[:, 0]).statistic
    )


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_vanished_levels_and_blanks_are_found(dtype):
    X = pd.DataFrame({"city": ["Oslo", "Rome", "Rome", "Bern"], "note": ["a", None, None, "b"]})
    X = pd.concat([X] * 50).astype(dtype)

    report = audit(adding(X.iloc[[0, 3] * 50]), X, np.arange(200) // 100)

    city, note = report.columns.loc["city"], report.columns.loc["note"]
    assert city[["common_value", "common_real", "common_new"]].tolist() == ["Rome", 0.5, 0]
    assert city[["levels_real", "levels_new", "distortion"]].tolist() == [3, 2, 0.5]
    assert note[["missing_real", "missing_new", "distortion"]].tolist() == [0.5, 0, 0.5]
    assert "missing in 0% against 50%" in str(report)


def test_rows_are_matched_by_value_whatever_their_order():
    X = np.array([[0.0, 1], [1, 0], [1, 0], [np.nan, 2], [5, 5], [7, 7]])
    output = np.array([[7, 7], [9, 9], [-np.nan, 2], [1, 0], [-0.0, 1], [5, 5], [0, 1], [5, 5]])
    sampler = sampler_of(lambda *_: (output, np.array([0, 1, 1, 1, 1, 0, 1, 1])))

    classes = audit(sampler, X, [1, 1, 1, 1, 0, 0]).classes

    assert classes[["real", "new", "removed"]].to_numpy().tolist() == [[2, 0, 0], [4, 3, 1]]
    assert classes.loc[1, "copies"] == 1 / 3
    assert classes["unused"].isna().all()


@pytest.mark.parametrize(
    "make",
    [
        *SAMPLERS,
        imblearn.over_sampling.SMOTE,
        imblearn.combine.SMOTEENN,
        imblearn.under_sampling.RandomUnderSampler,
        imblearn.under_sampling.ClusterCentroids,
    ],
)
def test_every_sampler_has_its_rows_accounted_for(make):
    X, y = blobs((120, 40, 25))
    sampler = make(random_state=0)

    report = audit(sampler, X, y)

    assert not hasattr(sampler, "sampling_strategy_")
    output, labels = clone(sampler).fit_resample(X, y)
    classes = report.classes
    assert (classes.eval("real + new - removed") == np.bincount(labels)).all()
    is_kept = (X[:, None] == output).all(axis=2).any(axis=1)
    assert (classes["removed"] == np.bincount(y, ~is_kept)).all()
    assert len(report.columns) == 4 * np.count_nonzero(classes["new"])
    assert f"added {classes['new'].sum()} rows" in str(report)


def test_rows_that_never_serve_are_counted():
    X, y = blobs((400, 300))
    sampler = FSDRSMOTE(random_state=0)

    facts = audit(sampler, X, y).classes.loc[1]

    sampler.fit_resample(X, y)
    served = np.union1d(sampler.provenance_.anchor, sampler.provenance_.partner)
    assert facts["unused"] == 300 - len(served)


def test_rows_that_never_serve_are_described():
    class CopiesOfTheYoung:
        def fit_resample(self, X, y):
            young = np.flatnonzero((X["age"] < 45) & (y == 1))
            self.sample_indices_ = rows = np.append(np.arange(len(y)), young)
            return X.iloc[rows], y[rows]

    facts = audit(CopiesOfTheYoung(), *customers()).classes.loc[1]

    assert facts["unused"] == facts["real"] - facts["new"]
    assert facts["unused_are"].startswith("column 'age': mean 5")


def test_removed_rows_are_described_only_if_something_marks_them_out():
    X, y = customers()
    no_rome = sampler_of(lambda X, y: (X[X[r"$\city$"] != "Rome"], y[X[r"$\city$"] != "Rome"]))
    at_random = imblearn.under_sampling.RandomUnderSampler(random_state=0)

    marks = audit(no_rome, X, y).classes["removed_are"]

    assert (marks == r"column '$\city$': value 'Rome' in 100% against 0%").all()
    assert audit(at_random, X, y).classes["removed_are"].isna().all()


@pytest.mark.parametrize("hold", [pd.DataFrame, scipy.sparse.csc_matrix, np.ndarray.tolist])
def test_every_container_gives_the_same_report(hold):
    X, y = blobs()
    X[X < 0] = 0
    sampler = imblearn.over_sampling.RandomOverSampler(random_state=0)
    found, expected = (audit(sampler, table, y) for table in (hold(X), X))
    pd.testing.assert_frame_equal(found.columns, expected.columns)
    pd.testing.assert_frame_equal(found.classes, expected.classes)


@pytest.mark.parametrize("hold", [pl.from_pandas, pa.table, pd.DataFrame.convert_dtypes])
def test_every_mixed_frame_gives_the_same_report(hold):
    X, y = customers(400)
    found, expected = (audit(SMOTE(random_state=0), table, y) for table in (hold(X), X))
    pd.testing.assert_frame_equal(found.columns, expected.columns)
    assert found.classes["removed"].sum() == 0


def test_odd_columns_and_labels_are_read():
    X, y = blobs(n_features=2)
    X[y == 0, 0] = np.inf
    frame = pd.DataFrame(X, columns=["twin", "twin"], index=y).assign(
        empty=None, tags=[[label] for label in y], wait=pd.to_timedelta(y, "h"), same=3
    )

    report = audit(SMOTE(random_state=0), frame, np.array(["ok", "fraud"])[y])

    assert sorted(report.columns.index) == sorted(frame.columns)
    assert report.columns.loc["wait", "common_value"] == pd.Timedelta(hours=1)
    assert report.classes["new"].to_dict() == {"fraud": 160, "ok": 0}
    plt.close(report.plot())


def test_device_arrays_are_audited(library):
    X, y = blobs()
    found, expected = (
        audit(FSDRSMOTE(), hold(X), hold(y), random_state=0) for hold in (library, np.array)
    )
    assert found.classes["new"].tolist() == [0, 160]
    assert found.classes.loc[1, "unused"] > 0
    np.testing.assert_allclose(*(r.columns["mean_real"].sort_index() for r in (found, expected)))


def test_a_wide_sparse_table_stays_sparse():
    X = scipy.sparse.random_array((4000, 50_000), density=2e-4, format="csr", random_state=0)
    y = np.arange(4000) < 400

    tracemalloc.start()
    report = audit(imblearn.over_sampling.RandomOverSampler(random_state=0), X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 400 * 50_000 * 8 / 2  # half of the rare class alone, were it dense
    np.testing.assert_allclose(report.columns["mean_real"].sort_index(), X[y].mean(axis=0))


def test_a_large_class_is_described_by_a_sample_and_counted_in_full(monkeypatch):
    monkeypatch.setattr("fsdr_gpu.evaluation._cells.AUDITED_CELLS", 1000)
    X, y = blobs((9000, 3000), n_features=2)

    report = audit(SMOTE(random_state=0), X, y)

    assert report.classes.loc[1, ["new", "removed"]].tolist() == [6000, 0]
    assert report.columns["levels_real"].tolist() == [2000, 2000]
    np.testing.assert_allclose(report.columns["mean_real"], 0.7, atol=0.1)


@pytest.mark.filterwarnings("error")
def test_the_plot_shows_the_worst_columns_with_their_true_shares():
    X, y = customers()
    X = X.drop(columns="age")
    report = audit(adding(without_zeros(X, y)), X, y)

    figure = report.plot()
    figure.canvas.draw()
    plt.close(figure)

    assert figure.get_suptitle() == str(report).splitlines()[0]
    panels = {panel.get_title().split("'")[1]: panel for panel in figure.axes}
    assert next(iter(panels)) == "claims"
    assert panels.keys() == set(X)
    pins = [dots.get_offsets()[0, 1] for dots in panels["claims"].collections]
    assert pins == report.columns.iloc[0][["common_real", "common_new"]].tolist()
    shares = X[y == 1]["owner"].value_counts(normalize=True).sort_index().tolist()
    assert [bar.get_height() for bar in panels["owner"].patches[:4]] == pytest.approx(shares * 2)


def test_without_new_rows_there_is_nothing_to_draw():
    report = audit(SMOTE(), *blobs((30, 30)))
    assert report.columns.empty
    with pytest.raises(ValueError, match="added no rows"):
        report.plot()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sampler": SMOTE}, "instance with fit_resample"),
        ({"X": da.zeros((240, 2))}, "needs data in memory"),
        ({"sampler": sampler_of(lambda X, y: (X[:, :2], y))}, "turned 4 columns into 2"),
        ({"sampler": sampler_of(lambda X, y: (X, y + 1))}, "the class 2"),
    ],
)
def test_bad_input_is_named(changes, message):
    arguments = dict(zip("Xy", blobs(), strict=True), sampler=SMOTE()) | changes
    with pytest.raises((TypeError, ValueError), match=message):
        audit(**arguments)
