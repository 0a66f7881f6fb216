"""The parts of `fsdr_gpu.evaluation` and `fsdr_gpu.plot`."""
