"""ASSISTments 2012-2013, with affect predictions."""

from pathlib import Path

from graphkt.datasets.assistments import ColumnNames, read_assistments
from graphkt.datasets.base import LogDataset, find_first_match
from graphkt.datasets.download import RemoteFile, build_drive_url
from graphkt.log import Log

_PAGE = "https://sites.google.com/site/assistmentsdata/datasets/2012-13-school-data-with-affect"


class ASSIST12(LogDataset):
    """ASSISTments 2012-2013, with the filters of the PEBG paper, ordered by `start_time`.

    The 3 GB file is read as a stream, keeping twelve columns. Partial credit counts as wrong,
    and is kept as `score`. See `LogDataset` for the arguments.
    """

    remote_files = (
        RemoteFile(
            "2012-2013-data-with-predictions-4-final.zip",
            build_drive_url("1cU6Ft4R3hLqA7G1rIGArVfelSZvc6RxY"),
            "7bb18f932f97e63c2eb34bb869c44cd4f46f4adec4d7fe02298578dbba572445",
            _PAGE,
        ),
    )
    expected_files = f"2012-2013-data-with-predictions-4-final.zip, or the CSV in it, from {_PAGE}"

    def _find_raw_files(self, path: Path) -> list[Path]:
        return find_first_match(path, "2012-2013-data*.csv*", "2012-2013-data*.zip")

    def _read_parts(self) -> dict[str, Log]:
        columns = ColumnNames("problem_log_id", "skill", "problem_type", time="start_time")
        # With an explicit encoding, the file is streamed instead of loaded for detection.
        return {"all": read_assistments(self.files[0], "ASSIST12", columns, encoding="utf_8")}
