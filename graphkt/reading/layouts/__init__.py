"""The registry of layouts, each of which reads one external file format."""

from graphkt.arguments import format_suggestion
from graphkt.errors import SettingError
from graphkt.reading.document import Document
from graphkt.reading.layouts import (
    anki,
    datashop,
    gervet,
    matrix,
    plain,
    progsnap2,
    published,
    pyedmine,
    pyirt,
    pykt_directory,
    pykt_text,
    riiid,
    three_and_four_lines,
    xapi,
)
from graphkt.reading.layouts.base import Layout
from graphkt.reading.layouts.canvas import CANVAS
from graphkt.reading.layouts.google_forms import GOOGLE_FORMS
from graphkt.reading.layouts.gradebook import GRADEBOOK
from graphkt.reading.layouts.moodle import MOODLE

# In order of precedence: a document is read by the first layout that detects its format.
_ALL_LAYOUTS = [
    # Research toolkits and data sets
    pykt_directory.PYKT,
    pykt_text.PYKT_TEXT,
    pyedmine.PYEDMINE,
    pyirt.PYIRT,
    gervet.GERVET,
    three_and_four_lines.THREE_LINES,
    three_and_four_lines.FOUR_LINES,
    three_and_four_lines.AKT,
    three_and_four_lines.GIKT,
    matrix.MATRIX,
    *published.LAYOUTS,
    # Learning platforms
    xapi.XAPI,
    riiid.RIIID,
    datashop.TRANSACTIONS,
    datashop.STEPS,
    progsnap2.PROGSNAP2,
    anki.ANKI,
    # Classroom exports
    MOODLE,
    CANVAS,
    GOOGLE_FORMS,
    GRADEBOOK,
    plain.TABLE,
]
LAYOUTS = {layout.name: layout for layout in _ALL_LAYOUTS}


def select_layout(document: Document, name: str | None) -> Layout:
    """Return the layout called `name`, or the one detected in `document` if `name` is None."""
    if name is None:
        return next(layout for layout in LAYOUTS.values() if layout.can_read(document))
    if name.lower() not in LAYOUTS:
        raise SettingError(f"there is no layout called {name!r}{format_suggestion(name, LAYOUTS)}")
    return LAYOUTS[name.lower()]
