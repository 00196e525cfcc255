"""The tables of the stages that need data."""

import math
import statistics

# Maps a fragment of graphkt's log message for a fallback to the flag in the table.
FALLBACK_FLAGS = {"eagerly": "EAGER", "in plain torch": "NO TRITON"}


def list_fallback_flags(text):
    return [flag for fragment, flag in FALLBACK_FLAGS.items() if fragment in text]


class Row:
    """The records of one row. A figure is the mean over seeds, or NaN if it was not measured."""

    def __init__(self, records):
        self.records = records

    def list_values(self, column, key):
        figures = [r.get("figures", {}) for r in self.records if r["column"] == column]
        return [values[key] for values in figures if values.get(key) is not None]

    def get_figure(self, column, key="seconds"):
        return statistics.fmean(self.list_values(column, key) or [math.nan])

    def list_notes(self):
        notes = self.list_values("peer", "name")
        notes += [f"scaled from {count} steps" for count in self.list_values("peer", "steps")]
        lines = [line for record in self.records for line in record["fallback_lines"]]
        notes += list_fallback_flags("\n".join(lines))
        timed = [r for r in self.records if r["stage"] == "fits"]
        if any(record["has_compiled"] for record in timed):
            notes.append("includes compilation")
        if any("error" in record for record in self.records):
            notes.append("ERROR")
        return notes


def get_accuracy_cells(get_figure):
    return {
        "GPU": (get_figure("GPU", "auc"), ".4f"),
        "CPU": (get_figure("CPU", "auc"), ".4f"),
        "difference": (get_figure("GPU", "auc") - get_figure("CPU", "auc"), "+.4f"),
        "GPU epochs": (get_figure("GPU", "epochs"), ".0f"),
        "CPU epochs": (get_figure("CPU", "epochs"), ".0f"),
    }


def get_epoch_cells(get_figure):
    return {
        "ours": (get_figure("ours"), ".4f"),
        "peer": (get_figure("peer"), ".3f"),
        "ratio": (get_figure("peer") / (get_figure("ours") or math.nan), ".1f"),
        "22-epoch fit": (get_figure("ours", "long_fit_seconds"), ".2f"),
        "kernels/step": (get_figure("kernels", "per_step"), ".0f"),
        "epochs": (get_figure("ours", "epochs"), ".0f"),
        "our AUC": (get_figure("ours", "auc"), ".4f"),
        "peer AUC": (get_figure("peer", "auc"), ".4f"),
    }


def get_fit_cells(get_figure):
    return {
        "first": (get_figure("first"), ".2f"),
        "repeat": (get_figure("repeat"), ".2f"),
        "epochs": (get_figure("first", "epochs"), ".0f"),
        "first AUC": (get_figure("first", "auc"), ".4f"),
        "repeat AUC": (get_figure("repeat", "auc"), ".4f"),
    }


def get_compare_cells(get_figure):
    return {
        "1 split": (get_figure("1 split"), ".2f"),
        "5 folds": (get_figure("5 folds"), ".2f"),
        "ratio": (get_figure("5 folds") / get_figure("1 split"), ".2f"),
        "1 split AUC": (get_figure("1 split", "auc"), ".4f"),
        "5 folds AUC": (get_figure("5 folds", "auc"), ".4f"),
    }


def get_learner_cells(get_figure):
    return {
        "default": (get_figure("live", "default"), ".2f"),
        'device="cuda"': (get_figure("live", "cuda"), ".2f"),
    }


# By title: the column that the table's rows have, and their cells.
TABLES = {
    "Test AUC of default fits on ASSIST09, mean of {seed_count} seed(s)": (
        "CPU",
        get_accuracy_cells,
    ),
    "Seconds per epoch on ASSIST09, and both sides' test AUC after `epochs` epochs": (
        "ours",
        get_epoch_cells,
    ),
    "Seconds of a default fit, on ASSIST09 unless named: a process's first, and a repeat": (
        "first",
        get_fit_cells,
    ),
    "Seconds of kt.compare on ASSIST09": ("1 split", get_compare_cells),
    "Milliseconds of one observe and one predict": ("live", get_learner_cells),
}


def format_table(rows, get_cells):
    lines = []
    for name, row in rows.items():
        cells = get_cells(row.get_figure)
        texts = [
            "-" if math.isnan(value) else format(value, spec) for value, spec in cells.values()
        ]
        lines.append((name, texts, "; ".join(row.list_notes())))
    widths = [max(len(header), 7) + 2 for header in cells]
    return [
        f"{name:18}{''.join(map(str.rjust, texts, widths))}  {notes}".rstrip()
        for name, texts, notes in [("", list(cells), ""), *lines]
    ]


def format_tables(records):
    lines = []
    records = [record for record in records if record["stage"] != "warm-up"]
    for title, (column, get_cells) in TABLES.items():
        keys = [(r["stage"], r["row"]) for r in records if r["column"] == column]
        rows = {k[1]: Row([r for r in records if (r["stage"], r["row"]) == k]) for k in keys}
        if rows:
            title = title.format(seed_count=len(keys) // len(rows))
            lines += ["", title, *format_table(rows, get_cells)]
    return lines
