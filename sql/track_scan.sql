-- The file path of a scan of tracks; see contra_db/queries/track_scan.py.

-- {{conditions}} is any of the sections below. There are no rows if the collection has changed since $version.
-- name: tracks
SELECT {{columns}} FROM _contra_trips
WHERE (SELECT version FROM _contra_meta) = $version {{conditions}};

-- The caller registers `_contra_scan_slots`.
-- name: mask_condition
AND _place IN (FROM _contra_scan_slots)

-- The trip's box extends up to $low and down to $high on every axis. An arc leaves the box of its ends by less than
-- $sagitta_factor times the squared diagonal.
-- name: box_condition
AND greatest(_box[1] - $high[1], _box[2] - $high[2], _box[3] - $high[3],
             $low[1] - _box[4], $low[2] - _box[5], $low[3] - _box[6])
    <= $sagitta_factor * ((_box[4] - _box[1]) ** 2 + (_box[5] - _box[2]) ** 2 + (_box[6] - _box[3]) ** 2)

-- The trip's time range overlaps the window by at least $min_duration. All values are microseconds.
-- name: time_condition
AND start_time IS NOT NULL
AND least(epoch_us(end_time), $end)::HUGEINT - greatest(epoch_us(start_time), $start) >= $min_duration
