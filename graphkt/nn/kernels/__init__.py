"""Fused operations: numba kernels for the CPU, and Triton kernels for the GPU."""
