"""Points, segments, polylines and bounding boxes on the sphere and on the plane."""

EARTH_RADIUS = 6_371_008.8  # metres
