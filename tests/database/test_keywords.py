"""Typed keyword options: their signatures, their choices, and the error for an unknown one."""

import inspect
import pydoc
from dataclasses import fields
from typing import get_args

import pytest

from contra_db import Database, InputError, parameter_types
from contra_db.analysis.clustering.request import METHODS
from contra_db.analysis.evaluation.config import EXPERIMENTS
from contra_db.export.trajectories import FORMATS
from contra_db.ingest.context import ReadOptions
from tests.support.factories import make_fixes
from tests.support.fixtures import make_database_fixture

two_trips = make_database_fixture(lambda: make_fixes({"a": [(0, 0), (9, 0)], "b": [(0, 1), (9, 1)]}))


@pytest.mark.parametrize(
    ("method", "arguments", "keyword", "suggestion"),
    [
        ("similar", ["a"], "withn", "within"),
        ("similar_many", [["a"]], "mesure", "measure"),
        ("distance", ["a", "b"], "epsilon", "eps"),
        ("pairs", [], "ouput", "output"),
        ("matrix", [], "were", "where"),
        ("load", ["a.csv"], "splitgap", "split_gap"),
        ("read", ["a.csv"], "time_zone", "timezone"),
        ("cluster", [], "minsize", "min_size"),
        ("evaluate", [], "experiment", "experiments"),
        ("stops", [], "duration", "min_duration"),
    ],
)
def test_unknown_keyword_error_suggests_the_closest_name(two_trips, method, arguments, keyword, suggestion):
    message = f"`{method}` got an unknown keyword '{keyword}'; did you mean `{suggestion}`"
    with pytest.raises(InputError, match=message):
        getattr(two_trips, method)(*arguments, **{keyword: 1})


def test_unknown_keyword_error_lists_the_parameters_if_none_is_close(two_trips):
    with pytest.raises(InputError, match=r"unknown keyword 'zzz'; it takes query, within, reverse, .* ax"):
        two_trips.passes("a", zzz=1)


def test_valid_keyword_of_another_measure_or_the_grid_is_not_reported_as_unknown(two_trips):
    with pytest.raises(InputError, match="lcss"):
        two_trips.similar("a", measure="dtw", eps=5)
    with pytest.raises(InputError, match="`reindex`"):
        two_trips.similar("a", cell_size=5)


def test_help_for_load_shows_each_option_in_the_signature(two_trips):
    text = pydoc.render_doc(two_trips.load, renderer=pydoc.plaintext)
    assert "    max_speed: float | None = None," in text and "split_gap : duration" in text
    parameters = inspect.signature(Database.load).parameters
    assert {field.name for field in fields(ReadOptions)} <= parameters.keys()


def test_literal_types_list_the_choices_that_the_library_accepts():
    assert get_args(parameter_types.ClusterMethod) == tuple(METHODS)
    assert get_args(parameter_types.ExperimentName) == ("clean", *EXPERIMENTS, "standard")
    assert get_args(parameter_types.ExportFormat) == tuple(FORMATS)
