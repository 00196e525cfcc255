"""The estimators. Each is imported on first use, so BKT does not wait for torch."""

import os
import re
from typing import Any

from graphkt.arguments import checked, format_suggestion, require
from graphkt.errors import SettingError
from graphkt.utils.imports import import_module

# By command-line name: the module, the class, and the constructor's first argument.
MODELS: dict[str, tuple[str, str, str | None]] = {
    "graphkt": ("graphkt", "GraphKT", None),
    "logistic": ("logistic", "LogisticKT", None),
    "dkt": ("dkt", "DKT", "skill"),
    "dkt-q": ("dkt", "DKT", "question"),
    "pebg-dkt": ("dkt", "DKT", "PEBG"),
    "gnn-dkt": ("dkt", "DKT", "GNN"),
    "dkvmn": ("dkvmn", "DKVMN", "skill"),
    "dkvmn-q": ("dkvmn", "DKVMN", "question"),
    "pebg-dkvmn": ("dkvmn", "DKVMN", "PEBG"),
    "sakt": ("sakt", "SAKT", "skill"),
    "akt": ("akt", "AKT", None),
    "simplekt": ("simplekt", "SimpleKT", None),
    "sparsekt": ("sparsekt", "SparseKT", None),
    "saint-plus": ("saint_plus", "SAINTPlus", None),
    "dhkt": ("dhkt", "DHKT", None),
    "deep-irt": ("deep_irt", "DeepIRT", "skill"),
    "dkt-plus": ("dkt_plus", "DKTPlus", "skill"),
    "qikt": ("qikt", "QIKT", "question"),
    "rekt": ("rekt", "ReKT", "question"),
    "gikt": ("gikt", "GIKT", None),
    "gkt": ("gkt", "GKT", "skill"),
    "bkt": ("bkt", "BKT", None),
    "irt": ("irt", "IRT", None),
    "afm": ("ktm", "AFM", None),
    "pfa": ("ktm", "PFA", None),
    "best-lr": ("ktm", "BestLR", None),
    "das3h": ("ktm", "DAS3H", None),
    "ktm": ("ktm", "KTM", None),
    "fm": ("fm", "FM", None),
    "deepfm": ("deepfm", "DeepFM", None),
    "slam-ensemble": ("slam_ensemble", "SLAMEnsemble", None),
}
MODULE_BY_CLASS_NAME = {cls: f"graphkt.models.{module}" for module, cls, _ in MODELS.values()}
MODULE_BY_CLASS_NAME["GNN"] = "graphkt.embeddings.gnn.embedding"
MODULE_BY_CLASS_NAME["PEBG"] = "graphkt.embeddings.pebg"
MODULE_BY_CLASS_NAME["Text"] = "graphkt.embeddings.text"
MODULE_BY_CLASS_NAME["Vectors"] = "graphkt.embeddings.vectors"


def __getattr__(name: str) -> Any:
    if name not in MODULE_BY_CLASS_NAME:
        raise AttributeError(f"module 'graphkt.models' has no attribute {name!r}")
    return getattr(import_module(MODULE_BY_CLASS_NAME[name]), name)


def _import_defining_module(tag: str) -> None:
    """Import the module of the estimator `tag`, or all estimators' modules for another `tag`."""
    known_module = MODULE_BY_CLASS_NAME.get(tag)
    for module in [known_module] if known_module else MODULE_BY_CLASS_NAME.values():
        import_module(module)


@checked
def load(path: str | os.PathLike, device: object = None, *, modules: object = None) -> Any:
    """Open a file that `save` wrote. A torch model runs on `device`, by default a GPU if any.

    Args:
        modules: Your own code, which no file holds: the `module` of a `GNN` and, to fit it
            again, its transforms. One class or function, a list, or a dict by name.
    """
    from graphkt.storage.files import read_tree
    from graphkt.storage.serialization import from_tree
    from graphkt.storage.user_code import Modules, insert_user_code

    require("modules", modules, Modules)
    model = from_tree(insert_user_code(read_tree(path, "model"), modules), _import_defining_module)  # type: ignore[arg-type]
    if device not in (None, "cpu"):
        from graphkt.training.runtime import choose_device

        choose_device(device)  # type: ignore[arg-type]
    if "device" in model.get_params():
        model.set_params(device=device)
    if modules and hasattr(model, "build_head"):
        model._runner  # noqa: B018  (the user's code is checked against the weights now)
    return model


@checked
def create(name: str, **settings: Any) -> Any:
    """Return the model with this `name` in `MODELS`. Case does not matter; `PEBG+DKT` is
    `pebg-dkt`, and `DKT+` is `dkt-plus`."""
    keys_by_class_name = {cls.lower(): key for key, (_, cls, _) in reversed(MODELS.items())}
    key = re.sub(r"\+$", "-plus", name.lower()).replace("+", "-").replace("_", "-")
    if (key := keys_by_class_name.get(key, key)) not in MODELS:
        raise SettingError(f"there is no model called {name!r}{format_suggestion(name, MODELS)}")
    _, cls, first_argument = MODELS[key]
    is_class = first_argument in MODULE_BY_CLASS_NAME
    embedding = __getattr__(str(first_argument))() if is_class else first_argument
    arguments = [] if embedding is None else [embedding]
    return __getattr__(cls)(*arguments).set_params(**settings)
