"""The command line reports a failed allocation in one line."""

from unittest.mock import Mock

import pyarrow as pa
import pytest

from graphkt import cli


@pytest.fixture(autouse=True)
def _keep_collector_settings(monkeypatch):
    monkeypatch.setattr(cli, "_reduce_garbage_collection", lambda: None)


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        pa.ArrowMemoryError("malloc of size 64 failed"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes"),
        RuntimeError("CUDA out of memory. Tried to allocate 2 GiB\nException raised from malloc"),
    ],
    ids=["python", "arrow", "torch", "cuda"],
)
def test_out_of_memory_is_one_line(error, monkeypatch, capsys):
    monkeypatch.setattr(cli, "app", Mock(side_effect=error))
    with pytest.raises(SystemExit, match="1"):
        cli.main()
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: out of memory")


def test_other_runtime_error_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr(cli, "app", Mock(side_effect=RuntimeError("a bug")))
    with pytest.raises(RuntimeError, match="a bug"):
        cli.main()
