"""Training steps as CUDA graphs, and their comparison with eager steps before they are used."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from graphkt.errors import CaptureError
from graphkt.nn.kernels.verification import get_relative_error
from graphkt.nn.sampling import disable_sampling
from graphkt.training.capture_audit import (
    NetworkSnapshot,
    NoDropout,
    StepAudit,
    list_python_state,
    require_same_operations,
)
from graphkt.training.concurrency import raise_if_retryable
from graphkt.training.cuda_graphs import CudaGraphs
from graphkt.training.schedule import ScheduledOptimizer
from graphkt.training.task import Score, StaticBatch, Task

_MAX_RELATIVE_ERROR = 0.01
_MAX_SCORE_DIFFERENCE = 0.002
_PADDING_MESSAGE = (
    "a padded batch gives another result than an unpadded one, as with BatchNorm, random noise, "
    "or a mean that ignores batch.row_mask"
)


class _StepResult(NamedTuple):
    loss: Tensor
    gradients: Sequence[Tensor | None]


class CapturedSteps:
    """Runs training steps as CUDA graphs, and adds each step's loss to `total_loss`.

    A user's optimizer runs eagerly, after the graph.
    """

    def __init__(
        self,
        network: nn.Module,
        optimizer: ScheduledOptimizer,
        graphs: CudaGraphs,
        total_loss: Tensor,
    ) -> None:
        self.network = network
        self.parameters = [p for p in network.parameters() if p.requires_grad]
        self.optimizer = optimizer
        self.graphs = graphs
        self.total_loss = total_loss

    def take_step(self, batch: StaticBatch) -> None:
        result = self._run_step(batch)
        if not self.optimizer.is_capturable:
            self._apply_gradients(result)

    def _run_step(self, batch: StaticBatch) -> _StepResult:
        return self.graphs.run(self._compute_step, batch.compute_loss, plan=batch.plan)

    def _compute_step(self, compute_loss: Callable[..., Tensor], plan: Tensor) -> _StepResult:
        result = self._compute_gradients(compute_loss(self.network, plan))
        self.total_loss += result.loss
        if self.optimizer.is_capturable:
            self._apply_gradients(result)
        return result

    def _compute_gradients(self, loss: Tensor) -> _StepResult:
        loss.backward()  # type: ignore[no-untyped-call]
        result = _StepResult(loss.detach(), [parameter.grad for parameter in self.parameters])
        self.network.zero_grad()
        return result

    def _apply_gradients(self, result: _StepResult) -> None:
        for parameter, gradient in zip(self.parameters, result.gradients, strict=True):
            parameter.grad = gradient
        self.optimizer.step()

    def find_capture_failure(self, task: Task) -> str | None:
        """Return why the steps of `task` cannot be captured, or None. No weight is changed."""
        assert task.static is not None
        snapshot = NetworkSnapshot(self.network.train(), self.optimizer.list_tensors())
        try:
            pairs = task.static.sample()
            self._compare_with_eager(task, pairs, snapshot)
            self._audit_steps([static for _, static in pairs])
            results = []
            for _ in range(2):  # eager, and then captured, with the same dropout masks
                snapshot.restore_tensors()
                self.graphs.generator.manual_seed(0)
                results.append(self._flatten_result(self._run_step(pairs[0][1])))
            _require_close(results, "its replay differs from the same step run eagerly")
        except Exception as error:  # an error in the model recurs in the eager step
            self.graphs.clear()
            snapshot.restore_all()
            return _describe_failure(error)
        snapshot.restore_tensors()
        return None

    def _compare_with_eager(
        self, task: Task, pairs: list[tuple[object, StaticBatch]], snapshot: NetworkSnapshot
    ) -> None:
        with self.graphs.use_generator(), disable_sampling():
            for eager, static in pairs:
                results = []
                for compute_loss, batch in ((task.compute_loss, eager), static):
                    snapshot.restore_all()
                    with NoDropout():
                        loss = compute_loss(self.network, batch)
                    results.append(self._flatten_result(self._compute_gradients(loss)))
                _require_close(results, _PADDING_MESSAGE)

    def _audit_steps(self, batches: list[StaticBatch]) -> None:
        initial_state = list_python_state(self.network)
        first = StepAudit()
        second = StepAudit(previous=first)
        for audit, (compute_loss, plan) in zip((first, second), batches, strict=True):
            with self.graphs.use_generator(), audit:
                compute_loss(self.network, plan)
        require_same_operations(first.operations, second.operations)
        if changed := list_python_state(self.network).items() - initial_state.items():
            raise CaptureError(f"it changes the Python attribute {min(changed)[0]} at each step")

    def _flatten_result(self, result: _StepResult) -> tuple[Tensor, Tensor]:
        pairs = zip(self.parameters, result.gradients, strict=True)
        gradients = [(torch.zeros_like(p) if g is None else g).flatten() for p, g in pairs]
        return result.loss.clone(), torch.cat(gradients)


def find_validation_failure(validate: Callable[[], Score], expected: Score) -> str | None:
    """Return why `validate` does not reproduce the eager score `expected`, or None.

    A head may run other code in evaluation mode, so the first score is computed both ways.
    """
    try:
        metric, score = validate()
    except Exception as error:
        return _describe_failure(error)
    if metric == expected[0] and abs(score - expected[1]) <= _MAX_SCORE_DIFFERENCE:
        return None
    return f"static batches give the {metric} {score:.4f}, and eager ones {expected[1]:.4f}"


def _describe_failure(error: Exception) -> str:
    raise_if_retryable(error)
    return str(error) if isinstance(error, CaptureError) else f"it raised {error!r:.200}"


def _require_close(results: list[tuple[Tensor, Tensor]], message: str) -> None:
    expected, actual = results
    for name, value, reference in zip(("loss", "gradient"), actual, expected, strict=True):
        if not (error := get_relative_error(value, reference)) <= _MAX_RELATIVE_ERROR:
            raise CaptureError(f"{message} (relative error of the {name}: {error:.2g})")
