"""Which models may be fitted concurrently, and on which GPUs."""

from graphkt.base.estimator import Estimator
from graphkt.graph.deferred_transforms import flatten_transforms
from graphkt.log import Log
from graphkt.model import Model
from graphkt.models.fm import FM
from graphkt.training import concurrency
from graphkt.utils.built_in import is_built_in


def find_model_gpus(model: object, *logs: Log) -> list[int]:
    """Return the GPUs for concurrent fits of `model` on parts of `logs`. Empty if they must run
    serially: on a CPU, or with user code, which need not be thread-safe."""
    if not (isinstance(model, Model) and has_only_built_in_code(model, *logs)):
        return []
    settings = model.get_params(deep=False)
    # An FM's other solvers run on the CPU, whatever its `device`.
    is_cpu_solver = isinstance(model, FM) and not (model.link == "logit" and model.rank)
    if "device" not in settings or is_cpu_solver:
        return []
    return concurrency.find_gpus(settings["device"])


def has_only_built_in_code(model: object, *logs: Log) -> bool:
    """Whether `model`, its settings and the graph transforms of `logs` contain no user code."""
    if not isinstance(model, Model):
        return False
    code = [*filter(callable, flatten_transforms(list(model.get_params().values())))]
    code += [step for log in logs if log.edits for step in log.edits.steps]
    return all(map(is_built_in, [*map(type, list_estimators(model)), *code]))


def list_estimators(model: object) -> list[Estimator]:
    """Return `model` and the estimators among its settings; nothing if it is not a `Model`."""
    parts = [model, *model.get_params().values()] if isinstance(model, Model) else []
    return [part for part in parts if isinstance(part, Estimator)]
