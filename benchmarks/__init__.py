"""Benchmarks. Run one with `./dev bench NAME`."""
