"""PyG transforms for the question-skill graph."""

from graphkt.transforms.base import LogTransform
from graphkt.transforms.co_practice import AddCoPracticeEdges
from graphkt.transforms.implicit import AddImplicitEdges
from graphkt.transforms.prerequisites import AddInferredPrerequisites, AddPrerequisites
from graphkt.transforms.rewiring import RewireEdges
from graphkt.transforms.students import AddStudentNodes
from graphkt.transforms.transitions import AddTransitionEdges

__all__ = [
    "AddCoPracticeEdges",
    "AddImplicitEdges",
    "AddInferredPrerequisites",
    "AddPrerequisites",
    "AddStudentNodes",
    "AddTransitionEdges",
    "LogTransform",
    "RewireEdges",
]
