"""Readers for file formats, each of which returns a `Table`."""
