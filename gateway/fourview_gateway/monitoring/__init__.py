"""Logs and Prometheus metrics. Neither holds patient data."""
