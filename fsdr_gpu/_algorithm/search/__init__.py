"""The parts of the neighbour search, which `neighbors.py` puts together."""
