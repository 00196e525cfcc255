"""Export of a `Log` to the file formats of other toolkits."""

from graphkt.writing.pykt import write_pykt

__all__ = ["write_pykt"]
