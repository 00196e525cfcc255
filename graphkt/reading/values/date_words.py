"""Normalization of the month names and time zones that pandas does not parse, or misparses."""

import re

import pandas as pd

# German, French, Spanish, Portuguese, Italian and Dutch.
_MONTHS = {
    "January": "januar jänner janvier enero janeiro gennaio januari",
    "February": "februar février febrero fevereiro febbraio februari",
    "March": "märz mars marzo março maart",
    "April": "avril abril aprile",
    "May": "mai mayo maio maggio mei",
    "June": "juni juin junio junho giugno",
    "July": "juli juillet julio julho luglio",
    "August": "août agosto augustus",
    "September": "septembre septiembre setembro settembre",
    "October": "oktober octobre octubre outubro ottobre",
    "November": "novembre noviembre novembro",
    "December": "dezember décembre diciembre dezembro dicembre",
}
_ENGLISH_WORDS = {word: month for month, words in _MONTHS.items() for word in words.split()}
_ENGLISH_WORDS |= {"de": "", "um": "", "uhr": ""}
# As Google Forms uses them: CST is America's, and China's time is GMT+8.
_ZONES = {
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "MST PDT",
    -6: "CST MDT",
    -5: "EST CDT",
    -4: "AST EDT",
    -3: "ADT",
    0: "WET",
    1: "CET MEZ WEST BST",
    2: "EET OEZ CEST MESZ",
    3: "EEST OESZ",
    10: "AEST",
    11: "AEDT",
}
_OFFSET_HOURS = {zone: hours for hours, zones in _ZONES.items() for zone in zones.split()}
_DIGITS_TO_ZERO = str.maketrans("123456789", "000000000")


def _format_offset(match: re.Match[str]) -> str:
    sign = "+" if match["sign"] == "+" else "-"
    return f"{sign}{match['hours']:0>2}:{match['minutes'] or '00'}"


def normalize_date_words(dates: pd.Series) -> pd.Series:
    """Return `dates` with English months, AM and PM, and zones as offsets such as +01:00."""
    replacements = {
        rf"(?i)\b({'|'.join(_ENGLISH_WORDS)})\b": lambda word: _ENGLISH_WORDS[word[0].lower()],
        r"(?i)\b([ap])\.\s?m\.": lambda time: f"{time[1].upper()}M",
        rf"\b({'|'.join(_OFFSET_HOURS)})\b": lambda zone: f"{_OFFSET_HOURS[zone[0]]:+03}:00",
        # pandas would parse GMT+1 as one hour behind UTC, as POSIX does.
        r"(?:GMT|UTC) ?(?P<sign>[+−-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?$": _format_offset,
    }
    # Dates that differ only in their digits have the same words, so search each template once.
    templates = "\n".join(set("\n".join(dates).translate(_DIGITS_TO_ZERO).splitlines()))
    for pattern, replacement in replacements.items():
        if re.search(pattern, templates, re.MULTILINE):
            dates = dates.str.replace(pattern, replacement, regex=True)
    return dates
