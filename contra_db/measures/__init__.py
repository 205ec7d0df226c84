"""Distance measures between trajectories. Importing this package loads neither NumPy nor numba."""

from contra_db.measures.metric import Metric, Prepared, configure
from contra_db.measures.registry import MEASURES, Measure, MeasureName, MeasureOptions

__all__ = ["MEASURES", "Measure", "MeasureName", "MeasureOptions", "Metric", "Prepared", "configure"]
