"""General-purpose helpers: logging, threads, JIT compilation and ragged arrays."""
