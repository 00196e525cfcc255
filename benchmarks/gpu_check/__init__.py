"""The modules of gpu.py."""
