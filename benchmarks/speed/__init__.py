"""Speed and memory, beside the peers. Run with `pytest benchmarks/speed`."""
