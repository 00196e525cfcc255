"""Creation of axes, and formatting of users' text for them."""

from matplotlib.axes import Axes

_MAX_LABEL_LENGTH = 28


def get_or_create_axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """Return `ax`, or the axes of a new figure of `size` inches."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained").subplots()


def format_label(text: str) -> str:
    """Truncate `text` to fit beside an axis, and escape `$`, which would start mathtext."""
    text = " ".join(text.split())
    short = text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"
    return short.replace("$", r"\$")
