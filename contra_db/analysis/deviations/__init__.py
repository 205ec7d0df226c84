"""Deviations of trips from a planned line or a usual route."""
