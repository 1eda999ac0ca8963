"""What the Python tests and benchmarks share."""
