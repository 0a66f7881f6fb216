"""Rebalance a Parquet dataset that need not fit in memory."""

import argparse
from pathlib import Path

import dask.dataframe as dd
from dask.diagnostics import ProgressBar

from fsdr_gpu import FSDRSMOTE

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", help="a Parquet file, or a folder of them")
parser.add_argument("target", help="a new folder for the result")
parser.add_argument("--label", default="label", help="the column with the classes")
options = parser.parse_args()
if Path(options.target).exists():
    parser.error(f"{options.target} exists, and its files could be overwritten")

frame = dd.read_parquet(options.source)
sampler = FSDRSMOTE(random_state=0)
with ProgressBar():
    X, y = sampler.fit_resample(frame.drop(columns=options.label), frame[options.label])
    X.assign(**{options.label: y}).to_parquet(options.target, write_index=False)
print(f"new rows by class: {sampler.sampling_strategy_}")
