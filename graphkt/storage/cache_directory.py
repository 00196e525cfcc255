"""The default directory for downloads and caches."""

from pathlib import Path


def get_cache_directory() -> Path:
    import platformdirs  # imported lazily, so that fitting and scoring run without it

    return platformdirs.user_cache_path("graphkt")
