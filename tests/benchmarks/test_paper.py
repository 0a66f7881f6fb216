import numpy as np
import pytest

from benchmarks.paper import protocols
from benchmarks.paper.__main__ import EXPERIMENTS, QUICK, QUICK_TASKS, main
from benchmarks.paper.tables import against_ours, points, published
from tests.helpers import load_task

# The paper's Table 4, in the order of `protocols.RIVALS`. It prints whole numbers.
R_PLUS = {"F1": [177, 188, 181, 156, 175, 169, 210], "MCC": [172, 184, 176, 136, 179, 158, 210]}


@pytest.mark.parametrize("metric", R_PLUS)
def test_the_papers_table_3_gives_its_table_4(metric):
    table = against_ours(published(), protocols.RIVALS)

    np.testing.assert_allclose(table[f"{metric} R+"], R_PLUS[metric], atol=0.5)
    assert (table[f"{metric} R+"] + table[f"{metric} R-"] == 210).all()
    assert table.index[table[f"{metric} p"] >= 0.05].tolist() == ["SMOTETomek"]


def test_the_papers_table_3_gives_its_means():
    means = points(published(), "method").loc["FSDRSMOTE"]
    np.testing.assert_allclose(means, [93.31, 93.16, 86.53], atol=0.005)


@pytest.mark.parametrize(("protocol", "leaks"), [(protocols.LEAKING, 1), (protocols.IN_FOLDS, 0)])
def test_only_the_papers_protocol_learns_unrelated_labels(monkeypatch, protocol, leaks):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(2000, 8)), (rng.random(2000) < 0.1).astype(int)
    monkeypatch.setattr("benchmarks.datasets.Task.load", lambda task: noise)

    scores = protocols.cross_validate(protocols.Run("Rice", protocol, "SMOTE", "k-NN"), QUICK)

    assert scores["roc_auc"] == pytest.approx(0.9 if leaks else 0.5, abs=0.06)


def test_the_quick_mode_makes_everything_and_resumes(monkeypatch, tmp_path):
    for task in QUICK_TASKS:
        load_task(task)
    options = ["--quick", "--jobs", "1", "--output", str(tmp_path)]

    main(options)

    assert sorted(file.stem for file in tmp_path.glob("*.md")) == sorted(EXPERIMENTS)
    assert len(list(tmp_path.glob("figure?.png"))) == 5
    first = (tmp_path / "table3.md").read_text(encoding="utf-8")
    monkeypatch.delattr("benchmarks.paper.study.cross_validate")
    main(["table3", *options])
    assert (tmp_path / "table3.md").read_text(encoding="utf-8") == first
