"""Translation of Python parameters in messages to command-line flags."""

import pytest

from contra_db.cli import build_command_group
from contra_db.cli.flags import FlagTranslator


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        ("load", "give `time_format`.", "give --time-format."),
        ("load", "Not kept (see `keep`): a", "Not kept (see --keep): a"),
        (
            "load",
            "`replace=True`, `bridge=False` or `planar=False`",
            "--replace, --no-bridge or --geographic",
        ),
        ("load", "the file's `split_gap=\"10m\"` isn't set", "the file's --split-gap 10m isn't set"),
        ("load", "`time_format='%d/%m %H'`; `split_on=''`", "--time-format '%d/%m %H'; --split-on ''"),
        ("load", "give `lon='a', lat='b`c'`.", "give --lon a --lat 'b`c'."),
        ("load", "`id=['file', 'trip']` or `kernel=2`", "--id file,trip or --kernel 2"),
        ("load", "`stops` with `min_duration`", "`stops` with --min-duration"),
        ("similar", "`k` is 0", "-k is 0"),
        ("similar", "`plot` or `reindex`", "--plot or `reindex`"),
        ("pairs", "`client` failed", "--scheduler failed"),
        ("encounters", "load it with `time`.", "load it with --time."),
        ("plot", "`cluster(save=NAME)` makes one", "`cluster --save NAME` makes one"),
        ("sql", "`within` is -1; see `load(keep=...)`.", "`within` is -1; see `load --keep`."),
    ],
)
def test_translator_replaces_parameters_with_flags(command, message, expected):
    assert FlagTranslator([command], build_command_group)(message) == expected


@pytest.mark.parametrize(
    "message",
    [
        "No trajectory has the id '`within`'.",
        'The column "it\'s `keep` here" is empty.',
        "Skipped `time`.csv and a`time` b.",
        "There is no file my `time` log.csv.",
        "`unknown_name`, `replace=False`, `keep=None`, `a b` and `ax.figure.savefig` have no flag.",
    ],
)
def test_translator_preserves_user_data_and_unknown_names(message):
    assert FlagTranslator(["load", "a.duckdb", "my `time` log.csv"], build_command_group)(message) == message
