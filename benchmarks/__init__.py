"""Speed benchmarks and the experiments of the FSDR-SMOTE paper. Not part of the wheel."""
