"""Parsers for cell values: ids, numbers, scores, timestamps and attributes."""
