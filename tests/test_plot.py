import dask.array as da
import imblearn.over_sampling
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.base import clone

from fsdr_gpu import FSDRSMOTE, SMOTE, SMOTEN, SMOTETomek
from fsdr_gpu.plot import plot_resampling
from tests.helpers import SAMPLERS, blobs, host


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def drawn(*arguments, **options):
    """The points of each role."""
    dots = plot_resampling(*arguments, **options).collections
    return {dot.get_label().partition(" (")[0]: np.array(dot.get_offsets()) for dot in dots}


def assert_same_points(found, expected):
    np.testing.assert_allclose(np.sort(found, axis=0), np.sort(expected, axis=0))


def test_two_columns_are_drawn_as_they_are_by_role(library):
    X, y = blobs(n_features=2)
    sampler = FSDRSMOTE(random_state=0)

    points = drawn(sampler, library(X), library(y))

    assert not hasattr(sampler, "sampling_strategy_")
    output = host(sampler.fit_resample(library(X), library(y))[0])
    model = {name: host(value) for name, value in vars(sampler.class_models_[1]).items()}
    expected = {
        "majority": X[y == 0],
        "new": output[len(X) :],
        "safe": X[np.setdiff1d(model["kept_indices"], model["boundary_indices"])],
        "boundary": X[model["boundary_indices"]],
        "noise": X[model["noise_indices"]],
        "cluster centres": model["cluster_centers"],
    }
    assert list(points) == list(expected)
    for role in expected:
        assert_same_points(points[role], expected[role])


@pytest.mark.parametrize("make", SAMPLERS)
def test_every_sampler_draws_every_row(make):
    X, y = blobs((120, 40, 25))
    points = drawn(make(random_state=0), X, y)

    n_removed = len(points.pop("removed", []))
    points.pop("cluster centres", None)
    assert sum(map(len, points.values())) - n_removed == len(
        make(random_state=0).fit_resample(X, y)[0]
    )


@pytest.mark.parametrize("sampler", [FSDRSMOTE(drop_noise=True), SMOTETomek()], ids=repr)
def test_removed_rows_are_circled(sampler):
    X, y = blobs(n_features=2)
    output, _ = clone(sampler.set_params(random_state=0)).fit_resample(X, y)
    assert_same_points(drawn(sampler, X, y)["removed"], X[~np.isin(X[:, 0], output[:, 0])])


def test_the_picture_does_not_depend_on_the_columns_units():
    X, y = blobs()
    plain, scaled = (
        drawn(SMOTE(), table, y) for table in (X, X * [1, 1e4, 1e-3, 1] + [0, 0, 0, 1e6])
    )
    np.testing.assert_allclose(scaled["majority"], plain["majority"], atol=1e-6)


def test_skewed_columns_do_not_collapse_into_a_corner():
    X, y = blobs((2000, 100), n_features=6)
    points = drawn(SMOTE(random_state=0), np.exp(2 * X), y)
    low, first, third, high = np.quantile(points["majority"], [0, 0.25, 0.75, 1], axis=0)
    assert ((third - first) / (high - low) > 0.1).all()


def test_each_rare_class_has_its_own_colour_and_line_in_the_legend():
    X, y = blobs((120, 40, 25), n_features=2)
    X += 50 * y[:, None]
    ax = plot_resampling(SMOTE(random_state=0), X, np.array(["a", r"$\b$", "c"])[y])

    ax.figure.canvas.draw()
    legend = [text.get_text() for text in ax.get_legend().get_texts()]
    assert legend[-2:] == [r"class $\b$ (40 + 80 new)", "class c (25 + 95 new)"]
    new = [dots for dots in ax.collections if ", new" in dots.get_label()]
    assert [round(dots.get_offsets().mean() / 50) for dots in new] == [1, 2]
    for dots, key in zip(new, ax.get_legend().get_patches(), strict=True):
        np.testing.assert_allclose(dots.get_facecolor()[0, :3], key.get_facecolor()[:3])
    assert (new[0].get_facecolor() != new[1].get_facecolor()).any()


def test_new_rows_are_on_top():
    ax = plot_resampling(FSDRSMOTE(random_state=0), *blobs())
    assert max(ax.collections, key=lambda dots: dots.get_zorder()).get_label() == "new (160)"


@pytest.mark.parametrize("layout", [None, "constrained"])
@pytest.mark.parametrize("sharey", [False, True])
def test_legends_in_subplots_stay_in_their_axes_and_cover_no_point(layout, sharey):
    figure, axes = plt.subplots(1, 3, figsize=(12, 4), layout=layout, sharey=sharey)
    for ax, counts in zip(axes, [(200, 60, 40, 30), (200, 40), (90, 20)], strict=True):
        X, y = blobs(counts, n_features=2)
        plot_resampling(FSDRSMOTE(random_state=0), X * 1000 / len(y), y, ax=ax)

    figure.canvas.draw()
    for ax in axes:
        legend = ax.get_legend().get_window_extent()
        points = ax.transData.transform(np.concatenate([c.get_offsets() for c in ax.collections]))
        assert ax.bbox.count_contains(legend.corners()) == 4
        assert legend.count_contains(points) == 0
        assert ax.bbox.count_contains(points) == len(points)


def test_large_data_is_thinned_and_the_legend_is_not():
    X, y = blobs((30_000, 3000))
    ax = plot_resampling(FSDRSMOTE(random_state=0), X, y, max_points=200)

    majority, new, *rare, _ = (len(dots.get_offsets()) for dots in ax.collections)
    assert (majority, new) == (200, 200)
    assert 200 <= sum(rare) <= 203
    assert ax.get_legend_handles_labels()[1][:2] == ["majority (30,000)", "new (27,000)"]


@pytest.mark.parametrize("hold", [pd.DataFrame, pl.DataFrame, scipy.sparse.csr_array, list])
@pytest.mark.parametrize("n_features", [1, 2, 5])
def test_every_container_gives_the_same_picture(hold, n_features):
    X, y = blobs(n_features=n_features)
    expected, found = (drawn(FSDRSMOTE(random_state=0), table, y) for table in (X, hold(X)))
    for role in expected:
        np.testing.assert_allclose(found[role], expected[role], atol=1e-6)


def test_a_real_table_is_drawn_by_its_numeric_columns_on_the_given_axes():
    X, y = blobs(n_features=2)
    X[np.flatnonzero(y == 0)[0], 0], X[np.flatnonzero(y == 1)[0], 1] = np.inf, np.nan
    frame = pd.DataFrame(X, columns=[r"$\cost$", "age"]).assign(city="Oslo", code=y + 7)
    _, ax = plt.subplots()

    assert plot_resampling(FSDRSMOTE(categorical_features=["code"]), frame, y, ax=ax) is ax

    ax.figure.canvas.draw()
    assert (ax.get_xlabel(), ax.get_ylabel()) == (r"$\cost$", "age")
    assert all(np.isfinite(dots.get_offsets()).all() for dots in ax.collections)


def test_balanced_data_has_nothing_new_to_draw():
    assert list(drawn(FSDRSMOTE(), *blobs((30, 30)))) == ["majority"]


@pytest.mark.filterwarnings("ignore:Class 1 has nothing")
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sampler": imblearn.over_sampling.SMOTE()}, "one of fsdr_gpu's samplers"),
        ({"X": da.zeros((240, 2))}, "needs data in memory"),
        ({"X": np.full((240, 2), "text")}, "no numeric column"),
        ({"max_points": 0}, "max_points"),
    ],
)
def test_bad_input_is_named(changes, message):
    arguments = dict(zip("Xy", blobs(), strict=True), sampler=FSDRSMOTE()) | changes
    with pytest.raises((TypeError, ValueError), match=message):
        plot_resampling(**arguments)


@pytest.mark.filterwarnings("ignore:Class True has nothing")
@pytest.mark.parametrize("sampler", [FSDRSMOTE(), SMOTEN(), SMOTETomek(smote=SMOTEN())], ids=repr)
def test_a_table_of_categories_is_drawn_from_one_hot_columns(sampler):
    X = np.repeat([["a", "x"], ["b", "y"], ["c", "x"]], [30, 30, 10], axis=0)
    ax = plot_resampling(sampler, X, X[:, 0] == "c")
    points = np.vstack([layer.get_offsets() for layer in ax.collections])
    assert len(points) == 120
    assert sorted(np.unique(points.round(6) + 0.0, axis=0, return_counts=True)[1]) == [30, 30, 60]
