"""Writing trips, results and matrices to files."""
