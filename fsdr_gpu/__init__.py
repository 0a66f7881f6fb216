"""Fast oversampling of imbalanced data with FSDR-SMOTE, on NumPy, CuPy and PyTorch."""

from fsdr_gpu._classifier import ResampledClassifier
from fsdr_gpu._samplers.adasyn import ADASYN
from fsdr_gpu._samplers.borderline_smote import BorderlineSMOTE
from fsdr_gpu._samplers.fsdr_smote import FSDRSMOTE
from fsdr_gpu._samplers.random_smote import RandomSMOTE
from fsdr_gpu._samplers.rn_smote import RNSMOTE
from fsdr_gpu._samplers.smote import SMOTE
from fsdr_gpu._samplers.smote_tomek import SMOTETomek
from fsdr_gpu._samplers.svm_smote import SVMSMOTE

__version__ = "0.1.0"
__all__ = [
    "ADASYN",
    "FSDRSMOTE",
    "RNSMOTE",
    "SMOTE",
    "SVMSMOTE",
    "BorderlineSMOTE",
    "RandomSMOTE",
    "ResampledClassifier",
    "SMOTETomek",
]
