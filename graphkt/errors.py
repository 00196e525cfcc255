"""The errors that graphkt raises for input that a user can correct, and their hints."""

import json
from collections.abc import Callable
from typing import NamedTuple


class Option(NamedTuple):
    """A keyword argument that a hint advises. The `value` `...` leaves it to the user."""

    name: str
    value: object = ...

    def format_keyword(self) -> str:
        """Return it as Python source, such as `repeats="merge"` or `encoding=`."""
        if isinstance(self.value, str):
            return f"{self.name}={json.dumps(self.value, ensure_ascii=False)}"
        return f"{self.name}={'' if self.value is ... else repr(self.value)}"


class Hint:
    """A sentence of advice, which each interface renders with its own spelling of the options.

    Args:
        template: A string literal with a `{}` for each of the `fields`.
        fields: An `Option`, or any other value to insert as text.
        is_python_only: Whether the advice is omitted on the command line.
    """

    def __init__(self, template: str, *fields: object, is_python_only: bool = False) -> None:
        self.template = template
        self.fields = fields
        self.is_python_only = is_python_only

    def render(self, format_option: Callable[[Option], str] = Option.format_keyword) -> str:
        """Return the sentence, with each `Option` spelled by `format_option`."""
        return self.template.format(
            *(format_option(field) if isinstance(field, Option) else field for field in self.fields)
        )


class GraphKTError(ValueError):
    """Base of the errors below. The command line prints these without a traceback.

    `str(error)` is `message`, which states the cause, followed by the `hints`.
    """

    def __init__(self, message: str = "", *hints: Hint) -> None:
        super().__init__(message)
        self.message = message
        self.hints = hints

    def __str__(self) -> str:
        return " ".join([self.message, *(hint.render() for hint in self.hints)])


class DataError(GraphKTError):
    """A table or a data set cannot be read, or cannot be used as requested."""


class DataNotFoundError(DataError, FileNotFoundError):
    """A file is missing, and could not be downloaded."""


class LateAnswerError(DataError):
    """An answer is older than one that its learner has already observed."""

    students: tuple[str, ...] = ()  # all in the call whose states need to be rebuilt


class SettingError(GraphKTError):
    """A parameter has an invalid value."""


class LeakError(GraphKTError):
    """A score would be too high, since the scored answers reached the model."""


class StoredFileError(GraphKTError):
    """A saved model, learner or checkpoint is damaged, foreign or too new."""


class ArgumentError(SettingError, DataError, TypeError):
    """A call got a keyword that it does not have, or a value of the wrong type."""


class CaptureError(RuntimeError):
    """A training step cannot be captured as a CUDA graph. The loop logs it and trains eagerly."""
