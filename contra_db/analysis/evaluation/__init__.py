"""The experiments of the Contra paper (section 5), and one with sketches, on any unlabelled collection."""

from contra_db.analysis.evaluation.experiments import evaluate
from contra_db.analysis.evaluation.result import Evaluation

__all__ = ["Evaluation", "evaluate"]
