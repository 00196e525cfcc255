"""ASSISTments 2009-2010, skill builder."""

from pathlib import Path

from graphkt.datasets.assistments import ColumnNames, read_assistments
from graphkt.datasets.base import LogDataset, find_first_match
from graphkt.datasets.download import RemoteFile, build_drive_url
from graphkt.log import Log

_PAGE = (
    "https://sites.google.com/site/assistmentsdata/home/2009-2010-assistment-data/"
    "skill-builder-data-2009-2010"
)


class ASSIST09(LogDataset):
    """ASSISTments 2009-2010 (Feng et al. 2009), with the filters of the PEBG paper.

    Each of the three files in circulation gives one row per answer. Rows without a skill,
    scaffolding rows, and students with fewer than three answers are dropped; `log.notes` has
    the counts. See `LogDataset` for the arguments.
    """

    remote_files = (
        RemoteFile(
            "skill_builder_data_corrected_collapsed.csv",
            build_drive_url("1NNXHFRxcArrU0ZJSb9BIL56vmUt5FhlE"),
            "162ef8d2d28bcbfea6591a282994062bd8d5eaa00636544292a0d268dca6e5da",
            _PAGE,
        ),
    )
    expected_files = (
        "skill_builder_data_corrected_collapsed.csv, skill_builder_data_corrected.csv or "
        f"skill_builder_data.csv (plain, gzip or zip), from {_PAGE}"
    )

    def _find_raw_files(self, path: Path) -> list[Path]:
        patterns = ("skill_builder*collapsed*", "skill_builder*corrected*", "skill_builder*")
        return find_first_match(path, *patterns)

    def _read_parts(self) -> dict[str, Log]:
        columns = ColumnNames(answer_id="order_id", skill="skill_name", question_type="answer_type")
        return {"all": read_assistments(self.files[0], "ASSIST09", columns)}
