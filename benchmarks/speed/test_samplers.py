"""Each comparison sampler beside its imbalanced-learn namesake."""

from functools import partial

import imblearn.combine
import imblearn.over_sampling
import pytest

import fsdr_gpu
from benchmarks.speed.generated import Shape
from benchmarks.speed.peers import gpu_peers

# RandomSMOTE has no namesake and races SMOTE. RNSMOTE's time is DBSCAN's, so it has no peer.
PEERS = {
    "SMOTE": imblearn.over_sampling.SMOTE,
    "BorderlineSMOTE": imblearn.over_sampling.BorderlineSMOTE,
    "ADASYN": imblearn.over_sampling.ADASYN,
    "SMOTETomek": imblearn.combine.SMOTETomek,
    "SVMSMOTE": imblearn.over_sampling.SVMSMOTE,
    "RandomSMOTE": imblearn.over_sampling.SMOTE,
    "RNSMOTE": None,
}
SHAPES = [
    Shape(500, 8, "float64", 0.1),
    Shape(2_000, 40, "float64", 0.2),
    Shape(20_000, 6, "float64", 0.05),
    Shape(20_000, 100, "float32", 0.1),
]
LARGE = Shape(200_000, 32, "float32", 0.05)
MILLION = Shape(1_000_000, 32, "float32", 0.05)
CASES = [(name, shape) for name in PEERS for shape in SHAPES]
CASES += [(name, LARGE) for name in ("SMOTE", "BorderlineSMOTE", "ADASYN", "RandomSMOTE")]
CASES += [("SMOTE", MILLION)]


def resample(make, X, y):
    return make(random_state=0).fit_resample(X, y)


@pytest.mark.parametrize(("name", "shape"), CASES, ids=str)
@pytest.mark.filterwarnings("ignore:Class 1 has no")
def test_sampler(race, backend, name, shape):
    host = shape.make()
    X, y = map(backend.asarray, host)
    peers = {"imbalanced-learn": partial(resample, PEERS[name], *host)} if PEERS[name] else {}
    if backend.is_gpu and name == "SMOTE":
        peers |= gpu_peers(X, y)
    ours = partial(resample, getattr(fsdr_gpu, name), X, y)
    race("Comparison samplers", f"{name}, {shape}", ours, peers, backend=backend)
