"""The registry of measures, and the validation of their options."""

import math
import pickle
from decimal import Decimal
from typing import get_args

import pytest

from contra_db.errors import InputError
from contra_db.measures import MEASURES, MeasureName, MeasureOptions, configure, kernels
from tests.support.processes import run_python
from tests.support.strategies import KERNEL_MEASURES


def test_measure_name_lists_the_registered_measures():
    assert get_args(MeasureName) == tuple(MEASURES)


def test_measure_options_lists_the_registered_parameters():
    names = {name for measure in MEASURES.values() for name in measure.parameter_names}
    assert MeasureOptions.__optional_keys__ == names
    assert not MeasureOptions.__required_keys__


def test_kernel_registry_maps_each_measure_to_its_module():
    modules = {name: kernels.get_kernel(name).distance.__module__ for name in kernels._KERNEL_LOADERS}
    assert modules == {name: f"contra_db.measures.kernels.{name}" for name in KERNEL_MEASURES}


@pytest.mark.slow
def test_configure_imports_neither_numpy_nor_numba():
    result = run_python("""if True:
        import sys
        from contra_db.measures import configure
        configure("dtw", planar=False).options
        print({"numpy", "numba"} & sys.modules.keys())""")
    assert result.stdout == "set()\n", result.stderr


@pytest.mark.slow
def test_one_measure_imports_no_other_measure():
    result = run_python("""if True:
        import sys, contra_db
        contra_db.pdist([[(0, 0)], [(1, 1)]], "dtw", planar=True)
        print(*(name for name in sys.modules if name.startswith("contra_db.measures.")))""")
    assert {name.rpartition(".")[2] for name in result.stdout.split()} & MEASURES.keys() == {"dtw"}


@pytest.mark.parametrize(
    ("name", "options", "parameter", "expected"),
    [
        ("lcss", {}, "eps", 250),
        ("edr", {"cell_size": 10}, "eps", 25),
        ("cats", {}, "eps", 200),
        ("corridor", {}, "sigma", 2.5),
        ("corridor", {"spread": None}, "spread", 0.15),
        ("cats", {"tau": Decimal("1.5")}, "tau", 1.5),
        ("erp", {"gap": "-8.6, 41"}, "gap", (-8.6, 41)),
        ("erp", {"gap": [Decimal("-8.6"), 41]}, "gap", (-8.6, 41)),
    ],
)
def test_configure_parses_values_and_scales_defaults_by_cell_size(name, options, parameter, expected):
    assert configure(name, planar=False, **options).options[parameter] == expected


def test_metrics_are_hashable_picklable_values():
    metric = configure("dtw", planar=False, heading_weight="30")
    assert {pickle.loads(pickle.dumps(metric))} == {configure("dtw", planar=False, heading_weight=30)}


def test_preparation_key_depends_only_on_how_points_are_prepared():
    weighted, unweighted = configure("dtw", planar=False, heading_weight="30"), configure("dtw", planar=False)
    assert (
        weighted.preparation_key == configure("lcss", planar=False, heading_weight=30, eps=1).preparation_key
    )
    assert weighted.preparation_key != unweighted.preparation_key
    assert unweighted.preparation_key == configure("sspd", planar=False).preparation_key


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("DTW", {}, "choose from contra, hausdorff"),
        ("dtw", {"eps": 5}, "dtw has no parameter `eps`.*belongs to lcss, edr, cats"),
        ("sspd", {"heading_weight": 5}, "belongs to hausdorff, frechet"),
        ("contra", {"simplify_angle": 5}, "it takes none"),
        ("dtw", {"epss": 5}, "^`options` got an unknown keyword 'epss'; did you mean `eps`"),
        ("lcss", {"eps": -1}, "`eps` is -1"),
        ("cats", {"eps": 0}, "positive"),
        ("cats", {"tau": "soon"}, "duration"),
        ("corridor", {"sigma": math.nan}, "`sigma` is nan"),
        ("dtw", {"simplify_angle": 181}, "0 to 180"),
        ("erp", {}, "needs `gap`"),
        ("erp", {"gap": "1"}, "two numbers"),
        ("erp", {"gap": (40, 120)}, "latitude"),
        ("contra", {"kernel": 9}, "1 to 8"),
        ("contra", {"cell_size": 0}, "`cell_size` is 0"),
        ("contra", {"planar": True}, "give `cell_size`"),
        ("lcss", {"planar": True}, "give `eps` or `cell_size`"),
    ],
)
def test_configure_rejects_invalid_options(name, options, message):
    with pytest.raises(InputError, match=message):
        configure(name, **{"planar": False} | options)


@pytest.mark.parametrize(
    ("within", "message"), [(200, "hausdorff_segment"), (-1, "0 or more"), (math.nan, "nan")]
)
def test_check_within_rejects_thresholds_out_of_range(within, message):
    with pytest.raises(InputError, match=message):
        configure("lcss", planar=False).check_within(within)
