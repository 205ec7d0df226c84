"""Known names of the measurements that devices record beside a position."""

from contra_db.ingest.inference.known_schemas import normalize_name, parse_names

ELEVATION = "elevation"
_ALIASES = {
    ELEVATION: "ele alt altitude altitude_meters",
    "heart_rate": "hr heart heart_rate_bpm",
    "cadence": "cad cadences run_cadence",
    "power": "watts power_in_watts",
    "temperature": "atemp atemps temp",
    "water_temperature": "wtemp",
    "speed": "speeds",
    "course": "courses",
    "distance": "distance_meters",
}
SENSOR_NAMES = {alias: name for name, text in _ALIASES.items() for alias in parse_names(f"{name} {text}")}

# The factor from each measure of horizontal error to metres. A GPS receiver's range error is about 5 m.
ACCURACY_FACTORS = dict.fromkeys(
    parse_names("""
        horizontal_accuracy horizontal_accuracy_meters h_accuracy h_acc accuracy accuracy_m accuracy_meters
        accuracies gps_accuracy location_accuracy location_horizontal_accuracy eph location-error-numerical
        eobs:horizontal-accuracy-estimate argos:error-radius"""),
    1,
) | dict.fromkeys(parse_names("hdop gps:hdop"), 5)


def get_standard_name(name: str) -> str:
    """Return "heart_rate" for "hr" or "coordinateProperties.heart", and an unknown name without its path."""
    name = name.rpartition(".")[2]
    return SENSOR_NAMES.get(normalize_name(name), name)
