"""Times lossops against its peers and the memory floor. Run `python -m benchmarks --help`."""
