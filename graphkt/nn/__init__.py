"""Torch modules on tensors and `HeteroData`, for use in any training loop."""

from graphkt.nn.attention import Attention, Context, Contexts
from graphkt.nn.fm import FactorizationMachine
from graphkt.nn.gnn import RelationalGNN
from graphkt.nn.heads.base import Batch, Head
from graphkt.nn.heads.dkt import DKTHead
from graphkt.nn.heads.dkvmn import DKVMNHead
from graphkt.nn.heads.graphkt import GraphKTHead
from graphkt.nn.heads.interaction import Interaction
from graphkt.nn.kernels.lstm import lstm_scan
from graphkt.nn.kernels.memory import memory_scan
from graphkt.nn.pebg import PEBG, ProductLayer
from graphkt.nn.pebg_loss import PEBGLoss
from graphkt.nn.recurrence import scan
from graphkt.nn.sequences import Sequences

__all__ = [
    "PEBG",
    "Attention",
    "Batch",
    "Context",
    "Contexts",
    "DKTHead",
    "DKVMNHead",
    "FactorizationMachine",
    "GraphKTHead",
    "Head",
    "Interaction",
    "PEBGLoss",
    "ProductLayer",
    "RelationalGNN",
    "Sequences",
    "lstm_scan",
    "memory_scan",
    "scan",
]
