"""`audit` names each distortion that a sampler makes on purpose, and none in honest rows."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from fsdr_gpu.evaluation import audit

PRICES = {"phone": 20, "cable": 55, "fibre": 90}


class Adding:
    """A sampler that appends the given rows to a table of one class."""

    def __init__(self, rows):
        self.rows = rows

    def fit_resample(self, X, y):
        stack = scipy.sparse.vstack if scipy.sparse.issparse(X) else np.vstack
        joined = (pd.concat if isinstance(X, pd.DataFrame) else stack)([X, self.rows])
        return joined, np.ones(joined.shape[0])


def report_on(real, new):
    return audit(Adding(new), real, np.ones(real.shape[0]))


def found_in(real, new):
    """Each finding's kind with its columns."""
    findings = report_on(real, new).findings
    return {(kind, *sorted(names)) for kind, names in findings[["kind", "columns"]].to_numpy()}


def customers(n_rows, seed=0):
    """Long tails, zeros, counts, blanks, categories and dates, with a sum and two orders."""
    rng = np.random.default_rng(seed)
    plan = rng.choice(list(PRICES), n_rows, p=[0.2, 0.3, 0.5])
    joined = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n_rows), "D")
    net, fee = rng.gamma(4, 25, n_rows).round(2), rng.gamma(4, 0.5, n_rows).round(2)
    visits = rng.poisson(4, n_rows)
    columns = {
        "age": rng.normal(45, 12, n_rows),
        "amount": rng.lognormal(4, 1.5, n_rows),
        "income": np.where(rng.random(n_rows) < 0.1, np.nan, rng.lognormal(10, 0.5, n_rows)),
        "claims": np.where(rng.random(n_rows) < 0.7, 0, rng.lognormal(6, 1, n_rows)),
        "owner": rng.random(n_rows) < 0.4,
        "plan": plan,
        "bill": pd.Series(plan).map(PRICES) + rng.normal(0, 4, n_rows),
        "joined": joined,
        "left": joined + pd.to_timedelta(rng.integers(300, size=n_rows), "D"),
        "visits": visits,
        "orders": rng.binomial(visits, 0.7),
        "net": net,
        "fee": fee,
        "total": net + fee,
    }
    return pd.DataFrame(columns)


def shuffled(rows, *names):
    """The named columns keep their values, but in other rows."""
    return rows.assign(**{name: np.roll(rows[name], 1) for name in names})


REAL, FRESH = customers(600), customers(2400, seed=1)


@pytest.mark.parametrize("n_real", [15, 60, 500])
@pytest.mark.parametrize("source", ["copies", "fresh rows"])
def test_honest_rows_are_quiet_in_19_of_20_runs(source, n_real):
    n_alarms = 0
    for seed in range(20):
        real, new = np.split(np.arange(5 * n_real), [n_real])
        if source == "copies":
            new = np.random.default_rng(seed).choice(real, len(new))
        rows = customers(5 * n_real, seed)
        n_alarms += bool(found_in(rows.iloc[real], rows.iloc[new]))
    assert n_alarms <= 1


def test_many_small_classes_and_columns_share_the_chance_of_a_false_alarm():
    class Fresh:
        def fit_resample(self, X, y):
            return np.vstack([X, rng.lognormal(size=(1000, 40))]), np.append(
                y, np.arange(1000) % 10
            )

    rng = np.random.default_rng(0)
    reports = [audit(Fresh(), rng.lognormal(size=(200, 40)), np.arange(200) % 10) for _ in range(5)]
    assert all(report.findings.empty for report in reports)


@pytest.mark.parametrize("draw", ["normal", "uniform", "lognormal", "exponential"])
@pytest.mark.parametrize(("factor", "is_lost"), [(0.6, True), (0.9, False)])
def test_a_large_loss_of_spread_is_found_in_every_column(draw, factor, is_lost):
    real = getattr(np.random.default_rng(0), draw)(size=(300, 8))
    new = real.mean(axis=0) + factor * (np.vstack([real] * 3) - real.mean(axis=0))

    findings = report_on(real, new).findings.query("kind == 'lost spread'")

    assert sorted(findings["columns"].sum() or []) == list(range(8 * is_lost))


def test_narrow_columns_are_not_said_to_have_lost_a_tail_as_well():
    real = np.random.default_rng(0).normal(size=(1000, 3))
    report = report_on(real, 0.5 * real)
    assert report.findings["kind"].tolist() == ["lost spread"] * 3
    assert report.findings["change"].str.fullmatch(r"column \d: 5\d% of the real spread").all()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("lose", ["drop", "clip"])
@pytest.mark.parametrize(("name", "share"), [("amount", 0.1), ("amount", 0.025), ("age", 0.1)])
def test_a_lost_tail_is_found(name, share, lose, sign):
    cut = REAL[name].quantile(1 - share - 0.002)
    new = pd.concat([REAL] * 3)
    new = (
        new[new[name] < cut] if lose == "drop" else new.assign(**{name: new[name].clip(None, cut)})
    )
    real, new = (rows.assign(**{name: sign * rows[name]}) for rows in (REAL, new))

    findings = report_on(real, new).findings

    assert findings["columns"].tolist() == [[name]] * len(findings)
    (change,) = findings.query("kind == 'lost tail'")["change"]
    assert f"or {'more' if sign > 0 else 'less'} in 0.0% against" in change


def test_leaving_out_a_few_wild_rows_is_no_distortion():
    real = REAL[["age", "bill"]].copy()
    real.iloc[:3, 0] = 999
    assert found_in(real, pd.concat([real[3:]] * 3)) == set()


def test_a_broken_sum_is_found_and_written_out():
    report = report_on(REAL, shuffled(FRESH, "fee"))

    (finding,) = report.findings.itertuples()
    sides = finding.change.partition(" fails")[0].split(" = ")
    assert sorted(sorted(side.split(" + ")) for side in sides) == [["'fee'", "'net'"], ["'total'"]]
    assert sorted(report.columns.index[report.columns["distorted"]]) == ["fee", "net", "total"]
    assert finding.next_step in str(report)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda rows: rows.astype(np.float32),
        lambda rows: rows.round(),
        lambda rows: rows.mask(np.random.default_rng(0).random(rows.shape) < 0.05),
        lambda rows: rows.assign(a=rows["a"] + 40 * (np.arange(len(rows)) % 100 == 0)),
        lambda rows: rows.assign(empty=np.nan, same=3.0, far=np.where(rows["a"] > 9, 1, np.inf)),
    ],
    ids=["float32", "rounded", "blanks", "typing errors", "odd columns"],
)
def test_shares_of_a_whole_are_checked_as_users_hold_them(spoil):
    shares = 100 * np.random.default_rng(0).dirichlet([2, 2, 2], 2400)
    rows = pd.DataFrame(shares, columns=list("abc"))
    real, fresh = spoil(rows[:600]), spoil(rows[600:])

    assert found_in(real, fresh) == set()
    findings = report_on(real, shuffled(fresh, "b")).findings.query("kind == 'broken sum'")
    assert [sorted(names) for names in findings["columns"]] == [["a", "b", "c"]]
    assert " = 100 fails in" in findings["change"].iloc[0]


def test_a_sum_keeps_its_factors():
    rows = FRESH[["net", "age"]].assign(gross=1.2 * FRESH["net"] + 30)
    (change,) = report_on(rows[:600], shuffled(rows[600:], "gross")).findings["change"]
    assert change.startswith(("'gross' = 1.2 * 'net' + 30 f", "'net' + 25 = 0.833 * 'gross' f"))


def test_blends_of_whole_rows_keep_sums_and_orders():
    real = REAL[["net", "fee", "total", "visits", "orders"]].astype(np.float32)
    steps = np.random.default_rng(0).random((600, 1), np.float32)
    blends = real + steps * (np.roll(real, 1, axis=0) - real)
    assert not {kind for kind, *_ in found_in(real, blends)} & {"broken sum", "broken order"}


@pytest.mark.parametrize(("first", "second"), [("joined", "left"), ("orders", "visits")])
def test_a_broken_order_is_found(first, second):
    new = shuffled(FRESH, second)

    findings = report_on(REAL, new).findings.query("kind == 'broken order'")

    share = (new[first] > new[second]).mean()
    assert findings["change"].tolist() == [
        f"'{first}' <= '{second}' fails in {share:.0%} against 0%"
    ]


def test_columns_whose_ranges_lie_apart_have_no_order():
    real = pd.DataFrame({"low": REAL["fee"], "high": REAL["fee"][::-1].to_numpy() + 20})
    found = found_in(real, real.assign(low=real["low"] + 20))
    assert found == {("shifted values", "low")}


@pytest.mark.parametrize(
    "code",
    [
        lambda plan: plan,
        lambda plan: plan.astype("category"),
        lambda plan: plan.map({"phone": 7, "cable": 8, "fibre": 9}),
        lambda plan: plan == "phone",
    ],
    ids=["text", "category", "codes", "flag"],
)
def test_a_number_that_no_longer_fits_its_category_is_found(code):
    # One phone customer in three swaps bills with another, so that the column itself is unchanged.
    new, phones = FRESH.copy(), FRESH.index[FRESH["plan"] == "phone"][::3]
    swapped = [*phones, *FRESH.index[FRESH["plan"] == "fibre"][: len(phones)]]
    new.loc[swapped, "bill"] = new.loc[swapped[::-1], "bill"].to_numpy()
    real, new = (rows.assign(plan=code(rows["plan"])) for rows in (REAL, new))

    (finding,) = report_on(real, new).findings.itertuples()

    assert (finding.kind, finding.columns) == ("category misfit", ["bill", "plan"])
    assert finding.change.startswith(
        ("where 'plan' is 'phone'", *(f"where 'plan' is {n}" for n in "17"))
    )


def test_a_column_that_moved_as_a_whole_is_no_matter_of_a_category():
    found = found_in(REAL, FRESH.assign(age=FRESH["age"] + 100))
    assert found == {("shifted values", "age")}


def test_relations_are_found_among_the_fullest_columns_of_a_wide_sparse_table():
    def wide(rows):
        words = scipy.sparse.random_array((len(rows), 3000), density=0.002, random_state=len(rows))
        return scipy.sparse.hstack([words, rows[["net", "fee", "total"]].to_numpy()], "csr")

    assert found_in(wide(REAL), wide(shuffled(FRESH, "fee"))) == {("broken sum", 3000, 3001, 3002)}


@pytest.mark.filterwarnings("error")
def test_every_kind_is_printed_with_its_next_step_and_drawn():
    new = shuffled(FRESH, "fee", "left", "plan").query("amount < 300")
    report = report_on(REAL, new.assign(age=0.5 * new["age"] + 22.5, owner=True))

    figure = report.plot()
    figure.canvas.draw()
    plt.close(figure)

    worst = report.findings.groupby("kind").head(1)
    titles = [" ".join(panel.get_title().split()) for panel in figure.axes]
    assert worst["next_step"].nunique() == 6
    assert titles == [f"Class 1, {change}" for change in worst["change"]]
    assert all(text in str(report) for text in [*worst["change"], *worst["next_step"]])
