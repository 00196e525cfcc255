"""Questions as vectors of their text."""

import functools
import os
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np
import torch

from graphkt.arguments import Count, format_suggestion
from graphkt.base.estimator import Fit
from graphkt.data import Catalog
from graphkt.data.attributes import VECTOR_WIDTH
from graphkt.data.ids import as_labels, is_vectors
from graphkt.embeddings.base import QuestionEmbedding
from graphkt.embeddings.vectors import Projected
from graphkt.errors import DataError, SettingError
from graphkt.graph.overlay import GraphPart
from graphkt.log import Log
from graphkt.training.runtime import Device
from graphkt.utils.threads import get_process_state

_MODEL_FILES = ["*.safetensors", "*.json", "*.txt", "*.model"]  # neither pickles nor code
_MAX_CACHED_MODELS = 2
_MAX_CACHED_TEXTS = 100_000


class Text(QuestionEmbedding, built_in=True):
    """Vectors of each question's text, by sentence-transformers; otherwise like `Vectors`.

    It needs `pip install "graphkt[text]"`. A fitted model keeps the vectors, and loads the text
    model again only for the text of a new question.

    Args:
        model: A name on the Hugging Face hub, or a directory. Its weights must be safetensors, and
            none of its own code is run.
        column: The column of `questions=` that holds the text.
        dim: The vectors reach the head on this many principal axes.

    Example:
        model = kt.GraphKT(embedding=kt.Text()).fit(kt.read_log(answers, questions=questions))
    """

    def __init__(
        self,
        model: str | os.PathLike = "sentence-transformers/all-MiniLM-L6-v2",
        column: str = "text",
        *,
        dim: Count = VECTOR_WIDTH,
    ) -> None:
        self.model = model
        self.column = column
        self.dim = dim

    @property
    def _attribute(self) -> str:
        return f"{self.column} vectors"

    def _list_graph_parts(self) -> Collection[GraphPart]:
        return ["question attributes"]

    def _list_columns(self, log: Log) -> list[str]:
        return [self.column]

    def _add_attributes(self, catalog: Catalog, questions: np.ndarray) -> Catalog:
        self._check_settings()
        needs_vector = catalog.has_attribute(self.column) & ~catalog.has_attribute(self._attribute)
        questions = questions[needs_vector[questions]]
        if not len(questions):
            return catalog
        if is_vectors(column := catalog.attributes[self.column]):
            raise DataError(
                f"{self.column!r} holds vectors, not text: use kt.Vectors({self.column!r})"
            )
        texts = as_labels(column)[questions].drop_unused_ids()
        with get_process_state().cache_lock:
            vectors = _load_text_model(os.fspath(self.model)).embed(texts.ids.names)
        return catalog.with_vectors(self._attribute, questions, vectors[texts.codes])

    def _prepare_for_head(self, fit: Fit, seed: int, device: Device, finetune: bool) -> Projected:
        catalog = fit.log.catalog
        if self._attribute not in catalog.attributes:
            others = [name for name in catalog.attributes if name != self.column]
            raise DataError(
                f"the questions of {fit.log.name} have no text in a column {self.column!r}"
                f"{format_suggestion(self.column, others)} Pass it in read_log's questions=."
            )
        return Projected(self._attribute, self.dim, finetune, seed=seed)


class _TextModel:
    """Caches recent vectors, since each prediction for a log embeds its new questions again."""

    def __init__(self, encode: Callable[[list[str]], np.ndarray]) -> None:
        self.encode = encode
        self.cache: dict[str, np.ndarray] = {}

    def embed(self, texts: list[str]) -> np.ndarray:
        if new := [text for text in texts if text not in self.cache]:
            self.cache.update(zip(new, self.encode(new), strict=True))
        vectors = np.array([self.cache[text] for text in texts], np.float32)
        if len(self.cache) > _MAX_CACHED_TEXTS:
            self.cache.clear()
        return vectors


@functools.lru_cache(_MAX_CACHED_MODELS)
def _load_text_model(name: str) -> _TextModel:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise SettingError('kt.Text needs an extra: pip install "graphkt[text]"') from error
    try:
        # Building a model draws random weights, which must not change the caller's random state.
        with torch.random.fork_rng(devices=[]):
            model = SentenceTransformer(
                _resolve_model_directory(name),
                trust_remote_code=False,
                model_kwargs={"use_safetensors": True},
            )
    except (OSError, ValueError) as error:
        raise SettingError(f"the text model {name!r} cannot be loaded: {error}") from error
    return _TextModel(functools.partial(model.encode, show_progress_bar=False))


def _resolve_model_directory(name: str) -> str:
    from huggingface_hub import snapshot_download

    directory = Path(name).expanduser()
    if not directory.is_dir():
        directory = Path(snapshot_download(name, allow_patterns=_MODEL_FILES))
    # A model's later layers would fall back to a pickle despite `use_safetensors`.
    for pickle_path in directory.rglob("pytorch_model.bin"):
        if not any(pickle_path.parent.glob("*.safetensors")):
            raise SettingError(f"{pickle_path} is a pickle. Save the model as safetensors")
    return str(directory)
