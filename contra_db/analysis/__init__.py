"""Clustering, deviations from routes, and evaluation."""
