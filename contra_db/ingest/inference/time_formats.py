"""Infers a `strptime` format from one example."""

import re
from dataclasses import dataclass

# UTC offsets in hours, for the unambiguous abbreviations only: CST, IST and BST each denote several zones.
_OFFSETS = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2}
_OFFSETS |= {"EET": 2, "EEST": 3, "JST": 9, "KST": 9}
_OFFSETS |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_WORD_CODES = {"am": "%p", "pm": "%p"}
for _names, _short, _long in ((_MONTHS.split(), "%b", "%B"), (_WEEKDAYS.split(), "%a", "%A")):
    _WORD_CODES |= dict.fromkeys(_names, _long) | {name[:3]: _short for name in _names}
_LITERAL_WORDS = {"t", "at", "uhr", "h", "st", "nd", "rd", "th", "年", "月", "日"}

_TIME = r"\d{1,2}:\d{1,2}(?::\d{1,2}(?:[.,:]\d{1,9})?)?|^\d+:\d\d:\d\d(?:\.\d+)?$"  # or elapsed hours
_TOKEN = re.compile(rf"(?P<time>{_TIME})|(?P<number>\d+)|(?P<word>[^\W\d_]+)|(?P<other>.)", re.DOTALL)
_UTC_OFFSET = re.compile(r"(?:\d:\d\d|T\d{4}|\d{6}).*?([+-]\d\d(?::?\d\d)?)(?=$| \(|\[| [A-Z]{3,5}$| \d{4}$)")
_TIME_CODES = ("%H", "%M", "%S", "%f")
_COMPACT_TIME_CODES = {4: "%H%M", 6: "%H%M%S"}  # by the number of digits


@dataclass(frozen=True)
class TimeFormat:
    template: str  # a strptime format, with %1 and %2 for the day and the month if their order is unknown
    offset_hours: int | None = None  # of a zone abbreviation that the template contains as a literal

    @property
    def is_ambiguous(self) -> bool:
        return "%1" in self.template

    @property
    def is_dotted(self) -> bool:
        return "%1." in self.template

    @property
    def has_zone(self) -> bool:
        return self.offset_hours is not None or "%z" in self.template

    @property
    def has_date(self) -> bool:
        return "%y" in self.template.lower()

    def to_strptime(self, day_first: bool) -> str:
        first, second = ("%d", "%m") if day_first else ("%m", "%d")
        return self.template.replace("%1", first).replace("%2", second)


def infer_time_format(text: str) -> TimeFormat | None:
    """Return the format of `text`, or None if it is not a time in any common format."""
    if len(text) > 80 or "%" in text or not text.replace("\u202f", "").replace("\xa0", "").isprintable():
        return None
    offset = _UTC_OFFSET.search(text)
    prefix, suffix = (text[: offset.start(1)], text[offset.end(1) :]) if offset else (text, "")
    year, zone_name = (suffix, "") if suffix.strip().isdigit() else ("", suffix)
    tokens = [*_split_tokens(prefix), *[("offset", "%z")] * bool(offset), *_split_tokens(year)]
    has_month_name = any(_WORD_CODES.get(token.lower()) in ("%b", "%B") for _, token in tokens)
    codes = _infer_number_codes([token for group, token in tokens if group == "number"], has_month_name)
    if codes is None or not (codes or any(group == "time" for group, _ in tokens)):
        return None
    template, offset_hours = "", None
    for group, token in tokens:
        if group == "number":
            token = codes.pop(0)
        elif group == "time":
            pairs = zip(["", *re.findall(r"\D", token)], _TIME_CODES, strict=False)
            token = "".join(separator + code for separator, code in pairs)
        elif group == "word" and token.upper() in _OFFSETS:
            offset_hours = None if offset else _OFFSETS[token.upper()]
        elif group == "word" and token.lower() not in _LITERAL_WORDS:
            token = _WORD_CODES.get(token.lower(), "")
            if not token:
                return None
        template += token
    template += zone_name
    if template.count("%H") > 1 or (has_month_name and "%d" not in template):
        return None
    if re.search(r"[.,:]\d{7}", text):
        template = template.replace("%f", "%n")
    return TimeFormat(template.replace("%H", "%I") if "%p" in template else template, offset_hours)


def _split_tokens(text: str) -> list[tuple[str | None, str]]:
    return [(match.lastgroup, match[0]) for match in _TOKEN.finditer(text)]


def _infer_number_codes(numbers: list[str], has_month_name: bool) -> list[str] | None:
    """Return a format code for each number outside an HH:MM token: the date's, then any time of day's."""
    lengths = [len(number) for number in numbers]
    match lengths:
        case []:
            return []
        case [4, 1 | 2, *_] if has_month_name:
            date = ["%Y", "%d"]
        case [1 | 2, 2 | 4 as year, *_] if has_month_name:
            date = ["%d", "%Y" if year == 4 else "%y"]
        case _ if has_month_name:
            return None
        case [8, *_]:
            date = ["%Y%m%d"]
        case [4, 1 | 2, 1 | 2, *_]:
            date = ["%Y", "%m", "%d"]
        case [1 | 2, 1 | 2, 2 | 4 as year, *_]:
            date = ["%1", "%2", "%Y" if year == 4 else "%y"]
        case _:
            return None
    time = lengths[len(date) :]
    if time and time[0] in _COMPACT_TIME_CODES:
        return [*date, _COMPACT_TIME_CODES[time[0]], *["%f"] * len(time[1:])] if len(time) <= 2 else None
    return [*date, *_TIME_CODES[: len(time)]] if len(time) <= len(_TIME_CODES) else None
