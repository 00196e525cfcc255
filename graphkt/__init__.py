"""Knowledge tracing on PyTorch Geometric.

Names are imported on first use, so that reading a table does not wait for torch.
"""

import ast
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphkt.arguments import find_closest_name
from graphkt.utils.imports import import_module
from graphkt.version import __version__

if TYPE_CHECKING:  # the only list of exports: `_parse_exports` reads it at run time
    from graphkt import (
        checks,
        datasets,
        features,
        metrics,
        models,
        nn,
        plot,
        slam,
        storage,
        transforms,
    )
    from graphkt.base.estimator import Fit
    from graphkt.embeddings.base import QuestionEmbedding
    from graphkt.embeddings.gnn.embedding import GNN
    from graphkt.embeddings.pebg import PEBG
    from graphkt.embeddings.text import Text
    from graphkt.embeddings.vectors import Vectors
    from graphkt.errors import (
        ArgumentError,
        DataError,
        GraphKTError,
        LateAnswerError,
        LeakError,
        SettingError,
        StoredFileError,
    )
    from graphkt.evaluation import Result, compare, evaluate, tune
    from graphkt.graph.networkx import to_networkx
    from graphkt.leaderboard.board import run_leaderboard
    from graphkt.log import Log
    from graphkt.model import Model
    from graphkt.models import load
    from graphkt.models.akt import AKT
    from graphkt.models.bkt import BKT
    from graphkt.models.deep_irt import DeepIRT
    from graphkt.models.deepfm import DeepFM
    from graphkt.models.dhkt import DHKT
    from graphkt.models.dkt import DKT
    from graphkt.models.dkt_plus import DKTPlus
    from graphkt.models.dkvmn import DKVMN
    from graphkt.models.fm import FM
    from graphkt.models.gikt import GIKT
    from graphkt.models.gkt import GKT
    from graphkt.models.graphkt import GraphKT
    from graphkt.models.irt import IRT
    from graphkt.models.ktm import AFM, DAS3H, KTM, PFA, BestLR
    from graphkt.models.logistic import LogisticKT
    from graphkt.models.qikt import QIKT
    from graphkt.models.rekt import ReKT
    from graphkt.models.saint_plus import SAINTPlus
    from graphkt.models.sakt import SAKT
    from graphkt.models.simplekt import SimpleKT
    from graphkt.models.slam_ensemble import SLAMEnsemble
    from graphkt.models.sparsekt import SparseKT
    from graphkt.online.learner import Learner
    from graphkt.online.learners import Learners
    from graphkt.prerequisites import infer_prerequisites
    from graphkt.reading import read_log
    from graphkt.sequential.model import SequenceModel
    from graphkt.tagging import suggest_skills
    from graphkt.training.schedule import Schedule
    from graphkt.tutoring.audit import audit
    from graphkt.tutoring.placement import PlacementTest
    from graphkt.utils.logging import quiet, set_verbose
    from graphkt.writing import write_pykt


def _parse_exports() -> dict[str, str]:
    """Return the module of each name that the `TYPE_CHECKING` block imports."""
    statements = ast.parse(Path(__file__).read_bytes()).body
    block = next(node for node in statements if isinstance(node, ast.If))
    imports = [node for node in block.body if isinstance(node, ast.ImportFrom)]
    return {alias.name: str(node.module) for node in imports for alias in node.names}


_MODULE_BY_NAME = _parse_exports()
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        closest = find_closest_name(name, __all__)
        hint = f"; did you mean {closest!r}?" if closest else ""
        raise AttributeError(f"module 'graphkt' has no attribute {name!r}{hint}")
    if _MODULE_BY_NAME[name] == __name__:
        return import_module(f"{__name__}.{name}")
    globals()[name] = getattr(import_module(_MODULE_BY_NAME[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
