"""Download of a published file, verified by its checksum."""

import re
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from graphkt.errors import DataNotFoundError, Hint, Option
from graphkt.utils.logging import ThrottledLogger, log_info

_WEB_PAGE = re.compile(rb"\W*<(!doctype html|html|head|body)", re.IGNORECASE)
_RETRY_COUNT = 3
_TIMEOUT_SECONDS = 20
_PROGRESS_SECONDS = 5
_TRANSIENT_CLIENT_ERRORS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class _DownloadProgress:
    """pooch's progress bar interface, reporting through the logger that `quiet` silences."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.total = 0  # pooch sets it to the Content-Length
        self.byte_count = 0
        self.ticker = ThrottledLogger(_PROGRESS_SECONDS)

    def update(self, byte_count: int) -> None:
        self.byte_count += byte_count
        total = f" of {self.total / 1e6:,.0f}" if self.total else ""
        self.ticker.log_info(f"{self.name}: {self.byte_count / 1e6:,.0f}{total} MB")

    def reset(self) -> None:
        self.byte_count = 0

    def close(self) -> None:
        pass


@dataclass(frozen=True)
class RemoteFile:
    name: str
    url: str
    sha256: str
    page_url: str  # for a manual download

    def fetch(self, directory: Path) -> Path:
        """Download into `directory`. The file appears only once it is complete and verified.

        Connection errors, server errors and wrong checksums are retried.
        """
        import pooch

        log_info(f"downloading {self.name} to {directory}")
        pooch.get_logger().setLevel("WARNING")
        checksums, urls = {self.name: self.sha256}, {self.name: self.url}
        registry = pooch.Pooch(directory, "", checksums, urls, _RETRY_COUNT)
        try:
            return Path(registry.fetch(self.name, downloader=self._download_once))
        except (OSError, ValueError) as error:
            cause = str(error)[:200]
            if "SHA256" in cause:
                cause = "wrong checksum: the file is truncated or modified"
            advice = "Get it from {} and put it in {}, or name your copy with {}."
            hint = Hint(advice, self.page_url, directory, Option("path"))
            raise DataNotFoundError(f"could not download {self.name} ({cause}).", hint) from error

    def _download_once(self, url: str, file: str, _: object) -> None:
        """Permanent failures raise a plain OSError, which pooch does not retry."""
        import pooch

        Path(file).unlink()  # pooch creates it with mode 0600; a new file follows the umask
        progress = _DownloadProgress(self.name)
        try:
            pooch.HTTPDownloader(progressbar=progress, timeout=_TIMEOUT_SECONDS)(url, file, None)
        except OSError as error:
            status = getattr(getattr(error, "response", None), "status_code", 0)
            if status // 100 == 4 and status not in _TRANSIENT_CLIENT_ERRORS:
                raise OSError(str(error)) from error
            raise
        with Path(file).open("rb") as stream:
            if _WEB_PAGE.match(stream.read(1000)):
                raise OSError("the server returned a web page, as when a quota is exceeded")


def build_drive_url(file_id: str) -> str:
    return f"https://drive.usercontent.google.com/download?id={file_id}&export=download&confirm=t"
