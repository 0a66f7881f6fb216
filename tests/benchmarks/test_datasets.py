"""The download, against a stand-in for ucimlrepo: tests never use the network."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from benchmarks import datasets

load_dataset = datasets.load_dataset.__wrapped__


@pytest.fixture
def serve(monkeypatch, tmp_path):
    monkeypatch.delenv("FSDR_DATA", raising=False)
    monkeypatch.setattr(datasets, "CACHE", tmp_path / "cache")

    def serve(*replies):
        waiting = list(replies)

        def fetch(id):
            if isinstance(reply := waiting.pop(0), Exception):
                raise reply
            data = SimpleNamespace(features=reply.iloc[:, :-1], targets=reply.iloc[:, -1:])
            return SimpleNamespace(data=data)

        monkeypatch.setattr("ucimlrepo.fetch_ucirepo", fetch)

    return serve


def test_a_dataset_is_downloaded_once_and_its_codes_become_numbers(serve):
    codes = {f"Attribute{number}": f"A{number}1" for number in range(1, 21)}
    serve(pd.DataFrame(codes | {"Attribute2": 24, "Attribute4": "A410", "y": 2}, index=range(1000)))

    for _ in range(2):
        X, labels = load_dataset("german")
        np.testing.assert_array_equal(X[0], [1, 24, 1, 10] + [1] * 16)
        assert labels.tolist() == [2] * 1000


@pytest.mark.parametrize(
    ("reply", "reason"),
    [(ConnectionError("offline"), "offline"), (pd.DataFrame(np.ones((5, 4))), r"came as \(5, 3\)")],
)
def test_a_failed_download_gives_its_reason_and_caches_nothing(serve, reply, reason):
    serve(reply)
    with pytest.raises(datasets.DatasetUnavailable, match=reason):
        load_dataset("haberman")
    assert not datasets.CACHE.exists()
