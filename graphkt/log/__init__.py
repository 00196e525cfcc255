"""`Log`, and its splits, joins and batches."""

from graphkt.log.log import Log

__all__ = ["Log"]
