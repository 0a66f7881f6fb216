import io
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
import scipy.spatial
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from fsdr_gpu import SMOTEENN, SMOTETomek
from fsdr_gpu._array import budgets
from fsdr_gpu._neighbors import regions, search, tiles
from fsdr_gpu._neighbors.metric import MetricSpace
from tests import cupy_on_host
from tests.helpers import host

N_ROWS = 600


def tables():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(N_ROWS, 20))
    islands = rng.integers(2, size=(N_ROWS, 1)) * 2 - 1
    steps = np.random.default_rng(1).integers(4, size=(N_ROWS, 6))
    words = rng.poisson(0.01, size=(N_ROWS, 300)) * 1.0
    lengths = np.linalg.norm(words, axis=1, keepdims=True)
    yield "few features", noise[:, :3]
    yield "many features", noise.astype(np.float32)
    yield "column-major", np.asfortranarray(noise)
    yield "far from the origin", (1e6 + noise).astype(np.float32)
    yield "tight groups far apart", (1e4 * islands + noise).astype(np.float32)
    yield "too far apart for float64", 1e9 * islands + noise
    yield "one huge outlier", np.vstack([noise, np.full(20, 1e60)])
    yield "one dominant column", np.hstack([1e5 * rng.random((N_ROWS, 1)), noise])
    yield "a sentinel", np.where(rng.random((N_ROWS, 1)) < 0.1, 999_999_999, noise[:, :6])
    yield "heavy tails", rng.standard_cauchy((N_ROWS, 6)).astype(np.float32)
    yield "a line", np.arange(N_ROWS)[:, None] * np.full(6, 0.1)
    yield "tiny", 1e-100 * noise
    yield "tiny in float32", (1e-30 * noise).astype(np.float32)
    yield "duplicates", noise[rng.integers(80, size=N_ROWS)]
    yield "zero-heavy", rng.lognormal(size=(N_ROWS, 4)) * (rng.random((N_ROWS, 4)) < 0.2)
    yield "lattice", rng.integers(9, size=(N_ROWS, 3)) * 1.0
    yield "lattice of tenths", rng.integers(4, size=(N_ROWS, 6)) / 10
    yield "flags", rng.integers(2, size=(N_ROWS, 20)).astype(np.float32)
    yield "scaled flags", rng.integers(2, size=(N_ROWS, 20)) * 0.3
    yield "large counts", 4097.0 * rng.integers(3, size=(N_ROWS, 20)) + islands
    yield "the largest counts that float32 multiplies exactly", 833.0 + steps
    yield "counts that it does not", 3000.0 + steps
    yield "all equally far", 0.7 * np.eye(200)
    yield "word counts", words
    yield "short texts of length 1", words / np.maximum(lengths, 1)
    yield "words and a timestamp", np.hstack([words, 1.7e9 + 1e7 * islands + noise[:, :1]])
    yield "words and a rare timestamp", np.hstack([words, 1.7e9 * (noise[:, :1] > 1.5)])
    yield "all equal", np.ones((90, 20))
    yield "all zero", np.zeros((90, 20))
    yield "barely enough rows", noise[:6]


TABLES = [pytest.param(X, id=name) for name, X in tables()]


def nearest_neighbors(X, queries, k, codes=None, penalty=0.0, sides=None):
    return search.nearest_neighbors(MetricSpace(X, codes, penalty), queries, k, sides)


def brute_force(X, queries, k, codes=None, penalty=0.0):
    distances = cdist(X[queries], X, "sqeuclidean")
    if codes is not None:
        distances += penalty**2 * (codes[queries, None] != codes).sum(axis=2)
    fraction, exponent = np.frexp(distances)
    distances = np.ldexp(np.round(fraction * 2**32), exponent)
    distances[np.arange(len(queries)), queries] = np.inf
    return np.argsort(distances, kind="stable")[:, :k]


def some_queries(X):
    return np.arange(len(X))[::-7].copy()


def set_budgets(monkeypatch, **sizes):
    for name in ("HOST", "DEVICE"):
        monkeypatch.setattr(budgets, name, replace(getattr(budgets, name), **sizes))


@pytest.fixture
def pruned(monkeypatch):
    """Every search has regions, however small it is and however little they rule out."""
    monkeypatch.setattr(search, "_pruning_pays", lambda space, *_: space.sparse is None)
    set_budgets(monkeypatch, tree_features=0)
    monkeypatch.setattr(budgets, "MAX_MEASURED_SEARCH", 0)
    monkeypatch.setattr(regions, "REGIONS_PER_PART", 4)


@pytest.fixture
def searches(monkeypatch):
    """The jobs of the searches that a test runs."""
    made, start = [], tiles.Search.__init__
    monkeypatch.setattr(
        tiles.Search, "__init__", lambda job, *given: (start(job, *given), made.append(job))[0]
    )
    return made


def clustered(n_rows, n_features=12):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(n_rows, 3)) + 5 * rng.normal(size=(8, 3))[np.arange(n_rows) % 8]
    return (latent @ rng.normal(size=(3, n_features))).astype(np.float32)


@pytest.mark.parametrize("X", TABLES)
def test_neighbours_equal_brute_force_with_ties_by_row_number(library, X):
    queries = some_queries(X)
    found = nearest_neighbors(library(X), library(queries), 5)
    assert library.holds(found)
    assert_array_equal(host(found), brute_force(X, queries, 5))


@pytest.mark.parametrize("X", TABLES)
@pytest.mark.usefixtures("pruned")
def test_regions_change_no_neighbour(library, X):
    queries = np.arange(len(X))[:: 1 if library.name == "numpy" else 5].copy()
    found = nearest_neighbors(library(X), library(queries), 2)
    assert library.holds(found)
    assert_array_equal(host(found), brute_force(X, queries, 2))


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.usefixtures("pruned")
def test_any_regions_and_any_sizes_of_tiles_give_the_same_neighbours(seed, monkeypatch):
    """Regions may be smaller than k, and columns of any mix of kinds, scales and offsets."""
    rng = np.random.default_rng(seed)
    n_rows, k, n_regions = rng.integers(100, 500), rng.choice([1, 3, 20]), rng.integers(2, 90)
    monkeypatch.setattr(search, "_region_count", lambda *_: int(n_regions))
    monkeypatch.setattr(tiles, "MIN_FOLDED_WIDTH", rng.choice([1, 400]))
    sizes = {"distance_cells": 2**11, "distance_width": 40, "held_pairs": 50, "job_queries": 150}
    set_budgets(monkeypatch, **{name: size for name, size in sizes.items() if rng.random() < 0.5})
    kinds = [
        lambda: rng.normal(size=n_rows),
        lambda: rng.poisson(1, n_rows),
        lambda: rng.random(n_rows) < 0.2,
        lambda: rng.lognormal(0, 3, n_rows),
        lambda: 1e5 * rng.integers(3, size=n_rows) + rng.normal(size=n_rows),
    ]
    columns = [
        rng.choice(kinds)() * rng.choice([1, 1, 0.1, 1e3]) for _ in range(rng.integers(1, 7))
    ]
    X = (np.column_stack(columns) + rng.choice([0, 1e6])).astype(rng.choice(["f4", "f8"]))
    codes, queries = rng.integers(30, size=(n_rows, rng.integers(3))), rng.permutation(n_rows)[9:]
    codes = codes if codes.size else None
    found = nearest_neighbors(X, queries, int(k), codes, 0.8)
    assert_array_equal(found, brute_force(X, queries, k, codes, 0.8))


def test_rounding_rules_out_no_region_whose_row_is_exactly_at_the_limit():
    """The rows lie so far from their centres that float32 blurs their projections."""
    rng, both = np.random.default_rng(0), np.arange(2)
    for _ in range(20):
        centres = rng.normal(size=(2, 8))
        space = MetricSpace(1e4 * rng.normal(size=8) + centres / 3)
        two = regions.Regions(space, None, centres * space.scale, both, both, np.arange(3))
        two.fronts = two._find_fronts()
        limits = space.distances(both, both[::-1, None])[:, 0]
        [(askers, reached)] = two.within(both, limits, both, both[:, None] != both)
        assert_array_equal([askers, reached], [[0, 1], [1, 0]])


@pytest.mark.parametrize("X", TABLES)
@pytest.mark.usefixtures("pruned")
def test_with_sides_only_neighbours_that_are_all_on_one_side_may_differ(X):
    queries, rng = np.arange(len(X)), np.random.default_rng(1)
    sides = ((X[:, -1] > np.median(X[:, -1])) ^ (rng.random(len(X)) < 0.05)).astype(np.int64)
    found, expected = nearest_neighbors(X, queries, 3, sides=sides), brute_force(X, queries, 3)
    assert_array_equal(sides[found], sides[expected])
    is_mixed = np.ptp(sides[expected], axis=1) > 0
    assert_array_equal(found[is_mixed], expected[is_mixed])


@pytest.mark.parametrize("n_across", [0, 1])
@pytest.mark.usefixtures("pruned")
def test_a_side_may_be_empty_or_tiny_while_regions_are_smaller_than_k(monkeypatch, n_across):
    monkeypatch.setattr(search, "_region_count", lambda *_: 100)
    X, queries = clustered(300), np.arange(300)
    sides = (queries < n_across).astype(np.int64)
    found = nearest_neighbors(X, queries, 9, sides=sides)
    assert_array_equal(sides[found], sides[brute_force(X, queries, 9)])


@pytest.mark.parametrize("make", [SMOTEENN, SMOTETomek])
@pytest.mark.parametrize("step", [None, 2], ids=["continuous", "with repeats"])
def test_the_cleaning_rules_remove_the_same_rows_with_regions(backend, request, make, step):
    X = clustered(500, 6) if step is None else np.round(clustered(500, 6) / step)
    y = (X[:, 0] + 3 * np.random.default_rng(1).normal(size=len(X)) > 6).astype(np.int64)
    plain = make(random_state=0).fit_resample(backend(X), backend(y))[0]
    request.getfixturevalue("pruned")
    assert plain.shape[0] < 2 * np.bincount(y).max()
    assert_array_equal(
        host(make(random_state=0).fit_resample(backend(X), backend(y))[0]), host(plain)
    )


@pytest.mark.parametrize("dominant", [0, 1e5])
def test_a_large_clustered_table_needs_few_of_its_pairs(searches, dominant):
    X, queries = clustered(12_000), np.arange(12_000)
    X[:, 0] += dominant * np.random.default_rng(1).random(len(X))
    found = nearest_neighbors(X, queries, 5)
    assert sum(job.n_compared for job in searches) < 0.06 * len(X) ** 2
    assert_array_equal(found[::100], brute_force(X, queries[::100], 5))


def test_rows_far_from_the_other_side_are_compared_with_their_own_region_only(searches):
    sides = np.arange(12_000) % 2
    X = np.random.default_rng(0).normal(size=(12_000, 20)) + 5 * sides[:, None]
    nearest_neighbors(X, np.arange(len(X)), 3, sides=sides)
    assert sum(job.n_compared for job in searches) < 0.03 * len(X) ** 2


def test_plain_noise_gets_no_regions():
    space = MetricSpace(np.random.default_rng(0).normal(size=(20_000, 20)))
    assert not search._pruning_pays(space, np.arange(20_000), np.arange(20_000), 6, None)


@pytest.mark.parametrize("X", TABLES)
@pytest.mark.parametrize("k", [1, 5])
def test_sparse_rows_and_the_tree_give_the_same_neighbours(X, k, monkeypatch):
    queries = np.arange(len(X))
    expected = brute_force(X, queries, k)
    assert_array_equal(nearest_neighbors(scipy.sparse.csr_array(X), queries, k), expected)
    set_budgets(monkeypatch, tree_features=X.shape[1])
    assert_array_equal(nearest_neighbors(X, queries, k), expected)


def test_sparse_rows_may_be_unsorted_and_store_zeros_and_a_cell_twice():
    rng = np.random.default_rng(0)
    cells = rng.integers(3, size=3000) * np.float32(0.5), rng.integers(200, size=3000)
    X, queries = scipy.sparse.csr_matrix((*cells, np.arange(301) * 10)), np.arange(300)
    before = X.copy()
    assert_array_equal(nearest_neighbors(X, queries, 5), brute_force(X.toarray(), queries, 5))
    assert_array_equal(X.indices, before.indices)
    assert_array_equal(X.data, before.data)


@pytest.mark.parametrize("density", [0.002, 0.1])
def test_sparse_rows_that_share_few_or_many_columns(density):
    X = scipy.sparse.random_array((200, 2000), density=density, format="csr", random_state=0)
    queries = np.arange(200)
    assert_array_equal(nearest_neighbors(X, queries, 5), brute_force(X.toarray(), queries, 5))


@pytest.mark.parametrize("step", [1, 0.3])
def test_rows_that_nearly_all_tie_leave_few_candidates(monkeypatch, step):
    counts, add = [], tiles.Candidates.add
    monkeypatch.setattr(
        tiles.Candidates, "add", lambda own, *new: (counts.append(len(new[0])), add(own, *new))
    )
    X, queries = step * scipy.sparse.eye_array(500, format="csr"), np.arange(500)
    assert_array_equal(nearest_neighbors(X, queries, 5), brute_force(X.toarray(), queries, 5))
    assert sum(counts) == 6 * 500


@pytest.mark.usefixtures("pruned")
def test_ties_among_small_whole_numbers_need_no_measuring(monkeypatch):
    X, queries = np.random.default_rng(0).integers(4, size=(N_ROWS, 12)) * 1.0, np.arange(N_ROWS)
    monkeypatch.delattr(MetricSpace, "distances")
    assert_array_equal(nearest_neighbors(X, queries, 5), brute_force(X, queries, 5))


@pytest.mark.parametrize("n_features", [0, 1, 6])
@pytest.mark.parametrize("n_levels", [2, 10, 100_000])
@pytest.mark.parametrize("penalty", [0.7, 1, 1e6])
def test_each_differing_category_adds_the_squared_penalty(library, n_features, n_levels, penalty):
    rng = np.random.default_rng(0)
    X = rng.poisson(2, size=(300, n_features)).astype(np.float32)
    codes, queries = rng.integers(-1, n_levels, size=(300, 3), dtype=np.int32), np.arange(0, 300, 3)
    expected = brute_force(X, queries, 5, codes, penalty)
    found = nearest_neighbors(library(X), library(queries), 5, library(codes), penalty)
    assert_array_equal(host(found), expected)
    if library.name == "numpy":
        found = nearest_neighbors(scipy.sparse.csr_array(X), queries, 5, codes, penalty)
        assert_array_equal(found, expected)


@pytest.mark.parametrize(("n_features", "n_codes"), [(0, 6), (2, 1), (2, 40)])
@pytest.mark.parametrize("n_levels", [3, 100])
@pytest.mark.usefixtures("pruned")
def test_regions_allow_for_categories(library, n_features, n_codes, n_levels):
    rng, queries = np.random.default_rng(0), np.arange(0, 400, 2)
    X = rng.normal(size=(400, n_features)).astype(np.float32)
    codes = rng.integers(-1, n_levels, size=(9, n_codes), dtype=np.int32)[np.arange(400) % 9]
    codes = np.where(rng.random(codes.shape) < 0.2, rng.permuted(codes, axis=0), codes)
    found = nearest_neighbors(library(X), library(queries), 3, library(codes), 0.7)
    assert_array_equal(host(found), brute_force(X, queries, 3, codes, 0.7))


@pytest.mark.parametrize("step", [1, 0.1])
@pytest.mark.parametrize("k", [4, 90])
def test_uneven_tiles_are_merged(library, monkeypatch, step, k):
    set_budgets(monkeypatch, distance_cells=2**12, distance_width=200, temporary_cells=2**12)
    X, queries = step * (np.random.default_rng(0).random((403, 60)) < 0.04), np.arange(30)
    expected = brute_force(X * 1.0, queries, k)
    assert_array_equal(host(nearest_neighbors(library(X, float), library(queries), k)), expected)
    assert_array_equal(nearest_neighbors(scipy.sparse.csr_array(X * 1.0), queries, k), expected)


class CoarseArray(np.ndarray):
    """Its products cut their float32 operands to TF32, as a GPU's may."""

    def __matmul__(self, other):
        left, right = (np.ascontiguousarray(operand) for operand in (self, other))
        if left.dtype == np.float32:
            left, right = ((a.view(np.int32) & -(2**13)).view(np.float32) for a in (left, right))
        return left @ right


@pytest.mark.parametrize("X", TABLES)
@pytest.mark.parametrize("n_regions", [1, 12])
@pytest.mark.usefixtures("pruned")
def test_products_that_keep_three_digits_change_no_neighbour(X, n_regions, monkeypatch):
    def coarse(offsets):
        return lambda *given: offsets(*given).view(CoarseArray)

    for module in (regions, tiles):
        monkeypatch.setattr(module, "centred", coarse(module.centred))
    monkeypatch.setattr(search, "_region_count", lambda *_: n_regions)
    monkeypatch.setattr("fsdr_gpu._neighbors.metric.has_exact_products", lambda _: False)
    queries = np.arange(len(X))
    assert_array_equal(nearest_neighbors(X, queries, 5), brute_force(X, queries, 5))


def test_the_tree_holds_only_the_copies_that_can_be_neighbours(monkeypatch):
    sizes, build = [], scipy.spatial.KDTree
    monkeypatch.setattr(
        scipy.spatial, "KDTree", lambda X, **options: (sizes.append(len(X)), build(X, **options))[1]
    )
    X = np.random.default_rng(0).integers(3, size=(20_000, 4)) * 1.0
    found = nearest_neighbors(X, np.arange(len(X)), 5)
    assert sizes == [6 * 3**4]
    assert_allclose(X[found[:, -1]], X)


@pytest.mark.parametrize(
    ("delay", "is_terminal", "is_shown"), [(0, True, True), (0, False, False), (60, True, False)]
)
def test_only_a_slow_search_on_a_terminal_shows_progress(monkeypatch, delay, is_terminal, is_shown):
    class Screen(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setattr("fsdr_gpu._notices.SECONDS_BEFORE_PROGRESS", delay)
    monkeypatch.setattr("sys.stderr", screen := Screen())
    nearest_neighbors(clustered(2000), np.arange(2000), 5)
    assert ("/2000" in screen.getvalue()) if is_shown else (screen.getvalue() == "")


def test_a_slow_search_needs_no_standard_error(monkeypatch):
    monkeypatch.setattr("fsdr_gpu._notices.SECONDS_BEFORE_PROGRESS", 0)
    monkeypatch.setattr("sys.stderr", None)
    X, queries = clustered(500), np.arange(500)
    assert_array_equal(nearest_neighbors(X, queries, 5), brute_force(X, queries, 5))


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_memory_follows_stored_values_and_not_columns_or_levels():
    rng, queries = np.random.default_rng(0), np.arange(100)
    words = scipy.sparse.random_array((2000, 100_000), density=2e-4, format="csr", random_state=0)
    codes = rng.permutation(8000).reshape(2000, 4).astype(np.int32)
    assert peak_bytes(lambda: nearest_neighbors(words, queries, 5, codes, 0.5)) < 10e6


@pytest.mark.parametrize("n_repeats", [0, 1000])
def test_a_search_holds_no_copy_of_the_rows(monkeypatch, n_repeats):
    set_budgets(monkeypatch, distance_cells=2**16, temporary_cells=2**14, pruned_pairs=0)
    X = clustered(20_000, 200)
    X[:n_repeats] = X[0]
    with threadpool_limits(2):
        assert peak_bytes(lambda: nearest_neighbors(X, np.arange(4000), 3)) < X.nbytes / 2


def gpu_counts(cupy, X, n_queries):
    if not cupy_on_host.is_installed():
        pytest.skip("counts need -p tests.cupy_on_host")
    X, queries = cupy.asarray(X), cupy.arange(n_queries)
    with cupy_on_host.count("fsdr_gpu") as counted:
        nearest_neighbors(X, queries, 5)
    return counted


def test_a_small_search_gives_a_gpu_few_launches_and_waits(cupy):
    counted = gpu_counts(cupy, np.random.default_rng(0).normal(size=(N_ROWS, 32)).astype("f4"), 50)
    assert counted.waits <= 7
    assert counted.launches <= 160


@pytest.mark.usefixtures("pruned")
def test_more_regions_give_a_gpu_hardly_more_launches_or_waits(cupy, monkeypatch):
    counts = []
    for n_regions in (20, 160):
        monkeypatch.setattr(search, "_region_count", lambda *_, n=n_regions: n)
        counts.append(gpu_counts(cupy, clustered(3000), 300))
    few, many = counts
    assert many.launches <= 1.3 * few.launches
    assert many.waits <= 1.3 * few.waits
