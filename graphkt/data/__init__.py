"""The arrays behind a log: ids, answers, and the catalog of questions and skills."""

from graphkt.data.catalog import Catalog, IndexedQuestions
from graphkt.data.ids import Ids, Labels

__all__ = ["Catalog", "Ids", "IndexedQuestions", "Labels"]
