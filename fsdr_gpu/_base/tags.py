"""scikit-learn's estimator tags, with the two fields that imbalanced-learn adds to them."""

from dataclasses import dataclass, field

from sklearn.utils import InputTags, Tags, TargetTags


@dataclass
class SamplerInputTags(InputTags):
    dataframe: bool = True


@dataclass
class IndexTags:
    sample_indices: bool = True


@dataclass
class SamplerTags(Tags):
    sampler_tags: IndexTags = field(default_factory=IndexTags)


def sampler_tags() -> SamplerTags:
    """The tags that all our samplers share."""
    return SamplerTags(
        estimator_type="sampler",
        target_tags=TargetTags(required=True),
        input_tags=SamplerInputTags(sparse=True, categorical=True, string=True, allow_nan=True),
    )
