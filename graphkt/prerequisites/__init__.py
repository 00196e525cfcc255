"""Inferring prerequisites between skills from answers."""

from graphkt.prerequisites.inference import infer_prerequisites

__all__ = ["infer_prerequisites"]
