"""Benchmarks of speed and driving quality. Run each as `python -m benchmarks.NAME`; docs/benchmarks.md has results."""
