"""Public data sets and a simulator, as PyG datasets with a `.log`."""

from graphkt.datasets.assist09 import ASSIST09
from graphkt.datasets.assist12 import ASSIST12
from graphkt.datasets.base import LogDataset
from graphkt.datasets.ednet import EdNet
from graphkt.datasets.simulated import Simulated
from graphkt.datasets.slam import SLAM

__all__ = ["ASSIST09", "ASSIST12", "SLAM", "EdNet", "LogDataset", "Simulated"]
