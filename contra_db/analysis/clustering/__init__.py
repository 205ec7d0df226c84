"""Grouping the trips that follow the same route."""
