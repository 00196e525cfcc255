import hashlib
import http.server
import os
import stat
import sys
import threading
from types import SimpleNamespace

import pytest

import graphkt as kt
from graphkt.datasets import download

CONTENT = b"student,question,correct\n" + b"a,q,1\n" * 1000
SUCCESS = (200, CONTENT)


@pytest.fixture
def server(monkeypatch):
    """A loopback server that sends the queued `responses` in order, and repeats the last."""
    state = SimpleNamespace(responses=[SUCCESS], request_count=0)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = state.responses[min(state.request_count, len(state.responses) - 1)]
            state.request_count += 1
            self.send_response(status)
            is_truncated = CONTENT.startswith(body)
            self.send_header("Content-Length", str(len(CONTENT if is_truncated else body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    httpd = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    url = f"http://127.0.0.1:{httpd.server_port}/file"
    state.file = download.RemoteFile("a.csv", url, hashlib.sha256(CONTENT).hexdigest(), "its page")
    yield state
    httpd.shutdown()
    httpd.server_close()


@pytest.mark.parametrize(
    "failure",
    [(503, b"busy"), (429, b"busy"), (200, CONTENT[:-100]), (200, CONTENT.upper())],
    ids=["server error", "rate limit", "truncated", "wrong checksum"],
)
def test_fetch_retries_a_transient_failure(server, tmp_path, failure):
    server.responses = [failure, failure, SUCCESS]
    assert server.file.fetch(tmp_path).read_bytes() == CONTENT
    assert list(tmp_path.iterdir()) == [tmp_path / "a.csv"]


@pytest.mark.parametrize(
    ("failure", "expected_count"),
    [((503, b"busy"), 4), ((404, b"missing"), 1), ((200, b"<html>quota</html>"), 1)],
)
def test_retries_are_bounded_and_skip_permanent_failures(server, tmp_path, failure, expected_count):
    server.responses = [failure]
    with pytest.raises(kt.DataError, match=r"could not download a\.csv.*its page"):
        server.file.fetch(tmp_path)
    assert server.request_count == expected_count
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX file modes")
def test_file_mode_follows_the_umask(server, tmp_path):
    previous_umask = os.umask(0o027)
    try:
        path = server.file.fetch(tmp_path)
    finally:
        os.umask(previous_umask)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_progress_is_printed_unless_quiet(server, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(download, "_PROGRESS_SECONDS", 0, raising=False)
    kt.set_verbose(True)
    with kt.quiet():
        server.file.fetch(tmp_path / "quiet")
    assert capsys.readouterr() == ("", "")
    server.file.fetch(tmp_path / "verbose")
    assert "a.csv: 0 of 0 MB" in capsys.readouterr().err
