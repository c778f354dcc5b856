"""Checks and a benchmark for a GPU, on generated models. bench/devices.sh runs them."""
