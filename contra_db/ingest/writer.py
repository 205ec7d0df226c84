"""Writes batches of staged rows: merges them with stored fixes, splits them into trips, and counts them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from contra_db.errors import InputError
from contra_db.geometry.tracks import NO_TIME, Flags, Ints
from contra_db.index.partition import compute_lengths_and_boxes
from contra_db.index.shard_writer import ShardWriter
from contra_db.ingest.accuracy import find_inaccurate_fixes
from contra_db.ingest.attribute_columns import encode_values
from contra_db.ingest.attribute_values import (
    copy_values,
    count_pauses,
    merge_values,
    move_pauses,
    pack_pauses,
    pack_values,
)
from contra_db.ingest.context import StagedSource
from contra_db.ingest.copies import find_copies
from contra_db.ingest.deduplication import CoordinateSystem, MergeResult, assign_ties, merge_fixes
from contra_db.ingest.fix_batch import FixBatch, RowBatch, compute_run_ranks, find_run_starts
from contra_db.ingest.id_collisions import IdCollisions
from contra_db.ingest.report import LoadReport, format_count
from contra_db.ingest.revisions import find_repositioned_tracks, find_retimed_tracks
from contra_db.ingest.segmentation import TripRules, segment_tracks
from contra_db.ingest.split_hints import SplitHints
from contra_db.ingest.trip_breaks import clear_continued_breaks, find_skipped_parts, split_into_sections
from contra_db.storage import arrow
from contra_db.storage.fix_values import ACCURACY_ATTRIBUTE, PAUSE_ATTRIBUTE, format_fix_values
from contra_db.storage.statements import Store, quote_identifier

type TripSignature = tuple[int, int]  # a stored trip's `rowid` and fix count


@dataclass
class TripChanges:
    """The net effect of a load on the trips, by id. A trip is rewritten by dropping and writing it."""

    new: dict[str, None] = field(default_factory=dict)
    rewritten: dict[str, None] = field(default_factory=dict)  # with other content; may be dropped again
    removed: dict[str, TripSignature] = field(default_factory=dict)

    def record_dropped(self, trips: Iterable[tuple[str, int, int]]) -> None:
        for traj_id, rowid, fix_count in trips:
            if traj_id in self.new:
                del self.new[traj_id]
            else:
                self.removed[traj_id] = rowid, fix_count

    def record_written(self, ids: list[str], signatures: Iterable[TripSignature]) -> None:
        for traj_id, signature in zip(ids, signatures, strict=False):
            if traj_id not in self.removed:
                self.new[traj_id] = None
            elif self.removed.pop(traj_id) != signature:
                self.rewritten[traj_id] = None

    def fill_report(self, report: LoadReport) -> None:
        report.new_ids, report.removed_ids = list(self.new), list(self.removed)
        report.changed_ids = [traj_id for traj_id in self.rewritten if traj_id not in self.removed]
        report.trajectories = len(report.new_ids) + len(report.changed_ids)


@dataclass
class TripWriter:
    """The state of one load while it writes. All its work must be inside the load's transaction."""

    store: Store
    shard_writer: ShardWriter
    rules: TripRules
    report: LoadReport
    system: CoordinateSystem
    source_names: pa.Array  # by file index: the path, or the label of a table in memory
    attribute_names: list[str]
    has_times: bool  # the source has a time column
    is_append: bool  # the collection was not empty
    replace: bool
    has_rewritten: bool = False  # this load has called `rewrite_objects`
    object_ids: dict[str, str] = field(default_factory=dict)  # by source id, if the source names an object
    restored_count: int = 0  # earlier rejects that are now in a trip, minus earlier trip fixes now rejected
    changes: TripChanges = field(default_factory=TripChanges)
    written_lengths: list[pa.Array] = field(default_factory=list)  # of the trips, for `find_copies`
    split_hints: SplitHints = field(default_factory=SplitHints)
    id_collisions: IdCollisions = field(default_factory=IdCollisions)

    def write_rows(self, rows: pa.Table) -> None:
        """Write staged rows. The rows of each id must be contiguous and complete."""
        runs = pc.run_end_encode(arrow.combine_chunks(rows["_object"]))
        tracks = np.repeat(np.arange(len(runs.values)), np.diff(arrow.to_numpy(runs.run_ends), prepend=0))
        paths = pa.DictionaryArray.from_arrays(arrow.combine_chunks(rows["_file"]), self.source_names)
        batch = RowBatch(runs.values, rows.append_column("_path", paths), len(rows))
        new = FixBatch.from_table(rows, tracks, np.zeros(len(rows), np.int64), arrow.to_numpy(rows["_file"]))
        is_invalid = arrow.get_validity_mask(rows["_reason"])
        if PAUSE_ATTRIBUTE in self.attribute_names:
            move_pauses(batch, new, is_invalid)
        invalid, new = new.partition(is_invalid)
        self.report.read += len(rows)

        if self.is_append and self.replace:
            self._drop_replaced(batch, new)
        stored = self._fetch_stored(batch) if self.is_append else None
        self._write_rejects(batch, invalid, batch.take_values("_reason", invalid.row), is_valid=False)
        new = self._reject_untimed(batch, new, stored).sort_by_time()
        assign_ties(new, arrow.to_numpy(rows["_place"])[new.row])
        merged = self._merge_with_stored(batch, new, stored)
        fixes, is_updated = merged.fixes, self._merge_attributes(batch, merged)
        self.report.duplicates += len(new) - int((fixes.row < batch.new_count).sum())
        split_codes = encode_values(self.store, batch.rows, self.rules.split_columns)
        if stored is not None:
            fixes = self._drop_changed_sections(batch, fixes, is_updated)
        if not self.rules.max_speed:  # that rule keeps one of the objects, and reports the other fixes
            self.id_collisions.add_tracks(batch.ids, fixes, self.system.planar)
        self._write_trips(batch, fixes, split_codes)

    def rewrite_objects(self, ids: pa.Array, new_ids: pa.Array) -> None:
        """Split the stored fixes of the source ids `ids` under `rules`, and store them under `new_ids`."""
        batch, self.has_rewritten = RowBatch(ids, pa.table({}), 0), True
        if (stored := self._fetch_stored(batch)) is None:
            return
        self._drop_stored(batch, stored.row)
        fixes = merge_fixes(stored[np.empty(0, np.int64)], stored, self.system).fixes
        if not self.rules.is_splitting:
            batch.break_before[:] = batch.break_after[:] = False
        batch.ids = new_ids
        split_into_sections(batch, fixes)
        self._write_trips(batch, fixes, encode_values(self.store, batch.rows, self.rules.split_columns))

    def add_note(self, text: str) -> None:
        self.report.notes.append(text)

    def flush_trips(self) -> None:
        self.shard_writer.flush()

    def finish_load(self, staged: StagedSource) -> None:
        """Write the buffered trips, validate the ids and complete the report."""
        self.flush_trips()
        self.report.notes += self.id_collisions.check_ids(staged)
        may_collide = self.rules.is_splitting or self.has_rewritten or not self.is_append
        if may_collide and (duplicates := self.store.fetch_rows("ingest_write.duplicate_id")):
            raise InputError(
                f"Two trajectories would get the id {duplicates[0][0]!r}; rename one in the source."
            )
        if count := self.restored_count:
            subject = f"{format_count(abs(count), 'fix', 'fixes')} of earlier loads"
            verbs = ("now counts", "now count") if count > 0 else ("is now set aside", "are now set aside")
            self.add_note(f"{subject} {verbs[abs(count) > 1]}.")
        self.report.notes += self.split_hints.format_notes()
        self.changes.fill_report(self.report)
        self.report.copies = find_copies(self.store, self.written_lengths, self.report)

    def _fetch_stored(self, batch: RowBatch) -> FixBatch | None:
        """Append the valid stored fixes of the batch's ids to its rows, and return them."""
        objects = pa.table({"_object": batch.ids, "_track": arrow.from_numpy(np.arange(len(batch.ids)))})
        attributes = "".join(f", {quote_identifier(name)}" for name in self.attribute_names)
        values = attributes and format_fix_values(self.store, names=self.attribute_names)
        with self.store.register_table("_contra_objects", objects):
            rows = self.store.fetch_table("ingest_write.stored_fixes", attributes=attributes, values=values)
        return batch.append_stored(rows, self.attribute_names) if len(rows) else None

    def _reject_untimed(self, batch: RowBatch, new: FixBatch, stored: FixBatch | None) -> FixBatch:
        """Reject the fixes without a time in tracks that have times, and return the others.

        A single time among two or more missing ones does not order a track, and is dropped instead.
        """
        if new.has_time.all():
            return new
        timed_counts, untimed_counts = (
            np.bincount(new.track[mask], minlength=len(batch.ids)) for mask in (new.has_time, ~new.has_time)
        )
        is_timed_track = (timed_counts > 1) | ((timed_counts == 1) & (untimed_counts < 2))
        if stored is not None and self.has_times:
            is_timed_track |= batch.make_track_mask(stored.track[stored.has_time])
        new.t[~is_timed_track[new.track]] = NO_TIME
        is_rejected = is_timed_track[new.track] & ~new.has_time
        if PAUSE_ATTRIBUTE in self.attribute_names:
            move_pauses(batch, new, is_rejected)
        self._write_rejects(batch, new[is_rejected], "no time", is_valid=False)
        return new[~is_rejected]

    def _merge_with_stored(self, batch: RowBatch, new: FixBatch, stored: FixBatch | None) -> MergeResult:
        """Return the merged fixes. Raises an InputError if an id has versions that cannot be merged."""
        merged = merge_fixes(new, stored, self.system)
        fixes, overlapping_tracks, conflicting_tracks, *_ = merged
        is_stored = batch.make_track_mask(new.track[:0] if stored is None else stored.track)
        for track in conflicting_tracks[~is_stored[conflicting_tracks]][:1]:
            raise InputError(
                f"The id {batch.ids[track].as_py()!r} is in several files with different fixes and no times "
                "to merge them by; give them different ids, or load one after the other with `replace=True`."
            )
        if stored is None:
            return merged
        # The id of a single row, track or file can be extended only by a version that overlaps it.
        is_indivisible = arrow.to_numpy(batch.take_values("_whole", new.row).cast(pa.int8())) > 0
        is_conflicting = batch.make_track_mask(new.track[is_indivisible]) & is_stored
        is_conflicting &= ~batch.make_track_mask(overlapping_tracks)
        is_conflicting[conflicting_tracks] = True
        is_extended = is_stored & batch.make_track_mask(fixes.track[fixes.row < batch.new_count])
        extended = fixes[is_extended[fixes.track]]
        conflicts = {
            "other content, which these fixes cannot continue": np.flatnonzero(is_conflicting),
            "other positions at the same times": find_repositioned_tracks(extended, batch.new_count),
            "the same positions at other times": find_retimed_tracks(extended, batch.new_count),
        }
        for description, tracks in conflicts.items():
            if len(tracks):
                raise InputError(
                    f"The id {batch.ids[tracks[0]].as_py()!r} is already stored with {description}. To "
                    "correct it, give `replace=True`, which overwrites all that is stored under the loaded "
                    "ids. If this is another object, give it another id, or choose other columns with `id`."
                )
        return merged

    def _merge_attributes(self, batch: RowBatch, merged: MergeResult) -> Flags:
        """Give surviving rows the values of their new duplicates. Return, for each row, whether it changed.

        NULL does not replace a value, except in a column of `split_on`, where it is a value too.
        """
        is_updated = np.zeros(len(batch.rows), np.bool_)
        for name in self.attribute_names:
            update_values = copy_values if name in self.rules.split_columns else merge_values
            is_updated[update_values(batch, name, merged.surviving_rows, merged.duplicate_rows)] = True
        return is_updated

    def _drop_changed_sections(self, batch: RowBatch, fixes: FixBatch, is_updated: Flags) -> FixBatch:
        """Drop the stored rows of each section that this load changes, and return those sections' fixes.

        A fix is changed if it is new, if its row `is_updated`, or if its duplicate gives it an earlier rank
        among fixes of equal time.
        """
        is_changed = (fixes.source >= 0) | is_updated[fixes.row]
        clear_continued_breaks(batch, fixes, self.rules)
        objects = fixes.track
        split_into_sections(batch, fixes)
        is_selected = batch.make_track_mask(fixes.track[is_changed])[fixes.track]
        # New ranks among equal times can move a fix across a break, and a trip cannot be dropped in part.
        is_reordered = (fixes.row >= batch.new_count) & (fixes.source >= 0)
        is_selected |= np.isin(objects, objects[is_reordered])
        self._drop_stored(batch, fixes.row[is_selected & (fixes.row >= batch.new_count)])
        batch.stored_rowid[fixes.row[is_changed]] = -1  # so that its trip is reported as changed
        return fixes[is_selected]

    def _drop_stored(self, batch: RowBatch, rows: Ints) -> None:
        """Delete the trips and rejects that the stored rows `rows` of the batch came from."""
        is_in_trip = batch.is_stored_in_trip[rows]
        self.restored_count -= int(is_in_trip.sum())
        rowids = batch.stored_rowid[rows]
        is_first = find_run_starts(rowids, is_in_trip)
        rowids, is_in_trip = rowids[is_first], is_in_trip[is_first]
        self._drop_rows(
            pa.table({"_rowid": arrow.from_numpy(rowids), "_is_in_trip": arrow.from_numpy(is_in_trip)})
        )

    def _drop_replaced(self, batch: RowBatch, new: FixBatch) -> None:
        """Delete what the valid new fixes name: the trips of exported ids, and all under any other id."""
        trip_ids = batch.take_values("_trip", new.row)
        is_first = find_run_starts(new.track, arrow.to_numpy(pc.dictionary_encode(trip_ids).indices, -1))
        names = {
            "_object": batch.take_ids(new.track[is_first]),
            "_trip": trip_ids.filter(arrow.from_numpy(is_first)),
        }
        with self.store.register_table("_contra_objects", pa.table(names)):
            rows = self.store.fetch_table("ingest_write.replaced_rows")
        self._drop_rows(rows)

    def _drop_rows(self, rows: pa.Table) -> None:
        """Delete trips and rejects. `rows` has the columns `_rowid` and `_is_in_trip`."""
        if len(rows):
            with self.store.register_table("_contra_rows", rows):
                self.changes.record_dropped(self.store.fetch_rows("ingest_write.trip_signatures"))
                self.store.run("ingest_write.drop_rows")

    def _write_trips(self, batch: RowBatch, fixes: FixBatch, split_codes: Ints | None) -> None:
        skipped_parts = find_skipped_parts(batch, fixes)
        pause_counts = count_pauses(batch, fixes) if PAUSE_ATTRIBUTE in self.attribute_names else None
        if ACCURACY_ATTRIBUTE in self.attribute_names and not self.rules.keep_spikes:
            accuracy = arrow.to_numpy(batch.take_values(ACCURACY_ATTRIBUTE, fixes.row), np.nan)
            is_inaccurate = find_inaccurate_fixes(accuracy, fixes.compute_offsets())
            self._write_rejects(batch, fixes[is_inaccurate], "inaccurate", is_valid=True)
            fixes = fixes[~is_inaccurate]
        fixes, offsets, rejects = segment_tracks(fixes, self.rules, self.system, split_codes)
        for reason, rejected in rejects.items():
            self._write_rejects(batch, rejected, reason, is_valid=True)
        if not len(fixes):
            return
        if not (self.rules.split_gap or self.rules.split_stops):
            self.split_hints.add_trips(fixes, offsets, self.system.planar)
        lengths, boxes = compute_lengths_and_boxes(fixes.x, fixes.y, offsets, self.system.planar)
        starts, ends, columns = offsets[:-1], offsets[1:] - 1, _to_arrow_columns(fixes)
        ids = self._make_trip_ids(batch, fixes[starts], skipped_parts)
        has_order = np.minimum.reduceat(fixes.order, starts) < np.inf
        trips = {
            "traj_id": ids,
            "_object": batch.take_ids(fixes.track[starts]),
            "object_id": self._get_object_ids(batch).take(arrow.from_numpy(fixes.track[starts])),
            "n_points": arrow.from_numpy(np.diff(offsets)),
            "start_time": columns["_t"].take(arrow.from_numpy(starts)),
            "end_time": columns["_t"].take(arrow.from_numpy(ends)),
            "length": arrow.from_numpy(lengths),
            "_box": arrow.from_matrix(boxes),
            **{name: arrow.make_list_array(offsets, columns[name]) for name in ("_t", "_x", "_y")},
            "_order": _make_lists(has_order, offsets, columns["_order"]),
            "_tie": _make_lists(np.maximum.reduceat(fixes.tie, starts) > 0, offsets, columns["_tie"]),
            **_make_break_columns(batch, fixes.row[starts], fixes.row[ends]),
        }
        for name in self.attribute_names:
            trips |= pack_values(name, batch.take_values(name, fixes.row), offsets)
        if pause_counts is not None:
            trips["_pauses"] = pack_pauses(pause_counts[fixes.row], offsets)
        self.shard_writer.add_trips(pa.table(trips))
        self.written_lengths.append(trips["length"])
        added_count = int((fixes.row < batch.new_count).sum())
        self.report.stored += added_count
        self.restored_count += len(fixes) - added_count
        signatures = _compute_signatures(batch, fixes, offsets) if self.is_append else repeat((-1, 0))
        self.changes.record_written(ids.to_pylist(), signatures)

    def _make_trip_ids(
        self, batch: RowBatch, first_fixes: FixBatch, skipped_parts: dict[tuple[int, int], int]
    ) -> pa.Array:
        ids = batch.take_ids(first_fixes.track)
        if not self.rules.is_splitting:
            return ids
        parts = 1 + compute_run_ranks(find_run_starts(first_fixes.track, first_fixes.t))
        if skipped_parts:
            parts += [skipped_parts.get(key, 0) for key in zip(first_fixes.track, first_fixes.t, strict=True)]
        trips = {"_object": ids, "_t": _to_arrow_columns(first_fixes)["_t"], "_part": arrow.from_numpy(parts)}
        with self.store.register_table(
            "_contra_new", pa.table(trips | {"_index": arrow.from_numpy(np.arange(len(ids)))})
        ):
            return arrow.combine_chunks(self.store.fetch_table("ingest_write.split_trip_ids")[0])

    def _get_object_ids(self, batch: RowBatch) -> pa.Array:
        """Return the `object_id` for each of the batch's ids."""
        if not self.object_ids:
            return batch.ids
        return arrow.make_string_array([self.object_ids.get(id, id) or "" for id in batch.ids.to_pylist()])

    def _write_rejects(
        self, batch: RowBatch, fixes: FixBatch, reason: str | pa.Array, is_valid: bool
    ) -> None:
        """Store fixes outside any trip. Valid ones are evaluated again when their section is rewritten."""
        if not len(fixes):
            return
        reasons = (
            pa.repeat(arrow.make_string_array([reason])[0], len(fixes)) if isinstance(reason, str) else reason
        )
        if is_valid:
            columns = _to_arrow_columns(fixes) | _make_break_columns(batch, fixes.row, fixes.row)
        else:
            columns = {name: batch.take_values(name, fixes.row) for name in ("_t", "_x", "_y")}
        columns |= {
            "_object": batch.take_ids(fixes.track),
            "_reason": reasons,
            "_held": arrow.from_numpy(np.full(len(fixes), is_valid)),
            **{name: batch.take_values(name, fixes.row) for name in ("_path", "_row", *self.attribute_names)},
        }
        with self.store.register_table("_contra_new", pa.table(columns)):
            self.store.run(
                "ingest_write.add_valid_rejects" if is_valid else "ingest_write.add_invalid_rejects"
            )
        for entry in reasons.filter(arrow.from_numpy(fixes.row < batch.new_count)).value_counts().to_pylist():
            self.report.set_aside[entry["values"]] += entry["counts"]


def _compute_signatures(batch: RowBatch, fixes: FixBatch, offsets: Ints) -> Iterable[TripSignature]:
    """Return each trip's fix count, after the `rowid` of the one stored trip that it came from, or -1."""
    rowids = np.where(batch.is_stored_in_trip, batch.stored_rowid, -1)[fixes.row]
    minima, maxima = np.minimum.reduceat(rowids, offsets[:-1]), np.maximum.reduceat(rowids, offsets[:-1])
    return zip(np.where(minima == maxima, minima, -1).tolist(), np.diff(offsets).tolist(), strict=True)


def _make_break_columns(batch: RowBatch, first_rows: Ints, last_rows: Ints) -> dict[str, pa.Array]:
    before, after = batch.break_before[first_rows], batch.break_after[last_rows]
    return {
        "_break_before": arrow.from_numpy(before, valid=before > 0),
        "_break_after": arrow.from_numpy(after, valid=after),
    }


def _make_lists(is_needed: Flags, offsets: Ints, values: pa.Array) -> pa.Array:
    """Return a list for each trip in `is_needed`, and NULL for the others. With none, `values` is freed."""
    if not is_needed.any():
        return pa.nulls(len(is_needed), pa.large_list(values.type))
    return arrow.make_list_array(offsets, values, is_needed)


def _to_arrow_columns(fixes: FixBatch) -> dict[str, pa.Array]:
    return {
        "_t": arrow.from_numpy(fixes.t, arrow.TIME, fixes.has_time),
        "_x": arrow.from_numpy(fixes.x),
        "_y": arrow.from_numpy(fixes.y),
        "_order": arrow.from_numpy(fixes.order, valid=fixes.order < np.inf),
        "_tie": arrow.from_numpy(fixes.tie),
    }
