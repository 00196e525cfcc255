"""Progress messages, with and without an application's logging configuration."""

import io
import logging

import pytest

import graphkt as kt
from graphkt.utils.logging import log_info

LOGGER = logging.getLogger("graphkt")


@pytest.fixture(autouse=True)
def _reset_logging(monkeypatch):
    levels = {logger: logger.level for logger in (logging.root, LOGGER)}
    for logger in levels:
        monkeypatch.setattr(logger, "handlers", [])
    LOGGER.setLevel(logging.NOTSET)
    yield
    logging.disable(logging.NOTSET)
    for logger, level in levels.items():
        logger.setLevel(level)


def configure_logging(level):
    stream = io.StringIO()
    logging.basicConfig(stream=stream, level=level, format="%(name)s %(module)s: %(message)s")
    return stream


def test_log_info_prints_verbatim_to_stderr_without_configuration(capsys):
    log_info("100% done")
    assert capsys.readouterr() == ("", "100% done\n")


@pytest.mark.parametrize(
    "silence",
    [
        lambda: kt.set_verbose(False),
        lambda: LOGGER.setLevel(logging.ERROR),
        lambda: logging.disable(logging.INFO),
    ],
)
def test_log_info_can_be_disabled_without_configuration(silence, capsys):
    silence()
    log_info("suppressed")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("level", "verbose", "is_logged"),
    [
        ("INFO", None, True),
        ("WARNING", None, False),
        ("WARNING", True, True),
        ("INFO", False, False),
    ],
)
def test_log_info_emits_one_record_at_configured_level(level, verbose, is_logged, capsys):
    stream = configure_logging(level)
    if verbose is not None:
        kt.set_verbose(verbose)
    log_info("100% done")
    with kt.quiet():
        log_info("suppressed")
    assert stream.getvalue() == ("graphkt test_logging: 100% done\n" if is_logged else "")
    assert capsys.readouterr().err == ""


def test_handler_on_graphkt_logger_replaces_stderr(capsys):
    stream = io.StringIO()
    LOGGER.addHandler(logging.StreamHandler(stream))
    LOGGER.setLevel(logging.INFO)
    log_info("printed")
    assert (stream.getvalue(), capsys.readouterr().err) == ("printed\n", "")


def test_import_preserves_logging_configuration(python):
    script = """
import logging
logging.basicConfig(level="INFO")
logging.getLogger("graphkt").setLevel("ERROR")
from graphkt.utils.logging import log_info
log_info("suppressed")
logging.getLogger("graphkt").setLevel("NOTSET")
log_info("printed")
"""
    assert python("-c", script).stderr == "INFO:graphkt:printed\n"


def test_log_info_prints_only_on_rank_zero(python):
    script = "from graphkt.utils.logging import log_info; log_info('printed')"
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    assert [python("-c", script, RANK=rank, **job).stderr for rank in "01"] == ["printed\n", ""]


def test_default_root_handler_does_not_suppress_output(capsys):
    logging.debug("as PyG's loaders do")
    assert logging.root.handlers
    log_info("a note")
    assert capsys.readouterr().err == "a note\n"
