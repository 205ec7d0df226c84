"""The report of a load, and the formatting of counts, names and values in messages."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from contra_db.errors import InputError

_REVERSIBLE_REASONS = "spike", "too fast", "in a stop", "too few points"  # later loads re-evaluate these
_MAX_VALUE_LENGTH = 60
_MAX_LISTED_IDS = 5


@dataclass
class LoadReport:
    """What a load did with its source. `str(report)` gives it as text.

    Every fix is accounted for: `read == stored + duplicates + sum(set_aside.values())`.

    Attributes
    ----------
    read, stored, duplicates : int
        The fixes in the source, those that went into a trip, and those that were dropped as duplicates.
    set_aside : Counter[str]
        The other fixes, by reason. The view `contra_rejects` has their rows.
    trajectories, total_trajectories : int
        The trips that are new or changed, and all trips of the collection.
    new_ids, changed_ids, removed_ids : list[str]
        The trips that the load added, changed and removed. A trip that got another id is removed and new.
    copies : dict[str, str]
        For each new or changed trip that has exactly the times and positions of another, that other trip.
        Both are stored. Trips of one fix are not compared.
    files : int
        The files that were read.
    planar : bool
        Whether the collection has x and y, and not longitude and latitude.
    cell_size : float
        The collection's cell size, in metres or planar units.
    used : dict[str, str]
        The source column for each role, such as "time".
    kept, not_kept : list[str]
        The other columns of the source that were stored, and those that were not.
    skipped : dict[str, str]
        The reason for each file that was skipped.
    notes : list[str]
        Assumptions that the load made, and options that may help.
    """

    read: int = 0
    stored: int = 0
    duplicates: int = 0
    set_aside: Counter[str] = field(default_factory=Counter)
    trajectories: int = 0
    total_trajectories: int = 0
    files: int = 0
    planar: bool = False
    cell_size: float = 0
    used: dict[str, str] = field(default_factory=dict)
    kept: list[str] = field(default_factory=list)
    not_kept: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    new_ids: list[str] = field(default_factory=list, repr=False)
    changed_ids: list[str] = field(default_factory=list, repr=False)
    removed_ids: list[str] = field(default_factory=list, repr=False)
    copies: dict[str, str] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        geometry, unit = ("planar", "") if self.planar else ("geographic", " m")
        total = format_count(self.total_trajectories, f"{geometry} trajectory", f"{geometry} trajectories")
        return (
            f"{self.format_source_summary()}\nThe collection has {total}; cell size {self.cell_size:g}{unit}."
        )

    def check_usable(self) -> None:
        """Raise if no fix is usable. Valid fixes that extend a feed, such as a day inside a stop, are."""
        extends_feed = self.total_trajectories and any(
            self.set_aside[reason] for reason in _REVERSIBLE_REASONS
        )
        if not (self.stored or self.duplicates or extends_feed):
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.set_aside.most_common())
            raise InputError(
                f"No fix went into a trajectory ({reasons or 'none was read'}), so nothing was stored."
            )

    def format_source_summary(self) -> str:
        """Return the report without its line about the collection."""
        source = f" from {self.files:,} files" if self.files > 1 else ""
        trips = format_count(self.trajectories if self.stored else 0, "trajectory", "trajectories")
        lines = [
            f"Read {format_count(self.read, 'fix', 'fixes')}{source}; {self.stored:,} went into {trips}."
        ]
        if self.removed_ids or len(self.new_ids) < self.total_trajectories:  # there were trips before
            id_lists = {"New": self.new_ids, "Changed": self.changed_ids, "Removed": self.removed_ids}
            lines += [
                f"{label} ({len(ids):,}): {format_names(ids, _MAX_LISTED_IDS)}"
                + "." * (len(ids) <= _MAX_LISTED_IDS)
                for label, ids in id_lists.items()
                if ids
            ]
        if self.duplicates:
            lines.append(f"Dropped {format_count(self.duplicates, 'duplicate', 'duplicates')}.")
        if self.copies:
            pairs = [
                f"{format_value(copy)} = {format_value(original)}"
                for copy, original in islice(self.copies.items(), _MAX_LISTED_IDS)
            ]
            ending = ", ..." if len(self.copies) > _MAX_LISTED_IDS else "."
            lines.append(f"Identical copies ({len(self.copies):,}), all stored: {', '.join(pairs)}{ending}")
        if self.set_aside:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.set_aside.most_common())
            lines.append(f"Set aside: {reasons}. The view contra_rejects lists them.")
        roles = ", ".join(f"{role} = {_quote_if_unsafe(name)}" for role, name in self.used.items())
        lines.append(f"Used: {roles}.")
        for label, names in {"Kept": self.kept, "Not kept (see `keep`)": self.not_kept}.items():
            if names:
                lines.append(f"{label}: {', '.join(map(_quote_if_unsafe, names))}.")
        lines += [f"Skipped {_quote_if_unsafe(file)}: {reason}" for file, reason in self.skipped.items()]
        return "\n".join(lines + self.notes)


def format_count(count: int, singular: str, plural: str) -> str:
    return f"{count:,} {singular if count == 1 else plural}"


def format_names(names: Sequence[str], limit: int = 30) -> str:
    """Join at most `limit` names for a one-line message."""
    formatted = [
        _quote_if_unsafe(name) if 0 < len(name) <= _MAX_VALUE_LENGTH else format_value(name)
        for name in names[:limit]
    ]
    return ", ".join(formatted) + (", ..." if len(names) > limit else "")


def format_value(value: object) -> str:
    """Quote and truncate a user's value for a one-line message."""
    text = str(value)
    return repr(text if len(text) <= _MAX_VALUE_LENGTH else text[: _MAX_VALUE_LENGTH - 3] + "...")


def get_first_line(error: Exception) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:200].rstrip(".")


def _quote_if_unsafe(name: str) -> str:
    """Quote a name that has control characters, or a backtick, which the CLI would take for a parameter."""
    return name if name.isprintable() and "`" not in name else repr(name)
