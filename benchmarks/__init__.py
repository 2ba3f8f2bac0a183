"""Timings and skill beside the peers: `python -m benchmarks`."""
