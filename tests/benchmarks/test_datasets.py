"""The download, against stand-ins for ucimlrepo and UCI: tests never use the network."""

import zipfile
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


@pytest.fixture
def archive_of(serve, monkeypatch, tmp_path):
    """The path at which a folder that stands for UCI's site holds a dataset's zip file."""
    serve()
    monkeypatch.setattr(datasets, "ARCHIVE_URL", tmp_path.as_uri())

    def archive_of(name):
        folder = tmp_path / str(datasets.SOURCES[name][0])
        folder.mkdir()
        return folder / datasets.ARCHIVES[name][0]

    return archive_of


def test_climate_is_read_from_its_archive_without_the_run_numbers(archive_of):
    header = "Study Run " + " ".join(f"p{number}" for number in range(18)) + " outcome\n"
    with zipfile.ZipFile(archive_of("climate"), "w") as archive:
        archive.writestr("pop_failures.dat", header + ("  3   7" + "  0.25" * 18 + "  1\n") * 540)

    X, labels = load_dataset("climate")

    np.testing.assert_array_equal(X, np.full((540, 18), 0.25), strict=True)
    assert labels.tolist() == [1] * 540


def test_qsar_is_read_from_its_archive_which_has_no_header(archive_of):
    with zipfile.ZipFile(archive_of("qsar"), "w") as archive:
        archive.writestr("biodeg.csv", ("1.5;" * 41 + "RB\n") * 1055)

    X, labels = load_dataset("qsar")

    np.testing.assert_array_equal(X, np.full((1055, 41), 1.5), strict=True)
    assert labels.tolist() == ["RB"] * 1055


def test_a_page_in_place_of_an_archive_gives_its_reason(archive_of):
    archive_of("qsar").write_text("<html>Down for maintenance</html>")
    with pytest.raises(datasets.DatasetUnavailable, match="not a zip file"):
        load_dataset("qsar")
