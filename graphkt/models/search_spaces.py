"""What the models' search spaces share. Optuna is an extra, so it is not imported."""

from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import optuna

Trial: TypeAlias = "optuna.Trial"


def suggest_attention_settings(trial: Trial) -> dict[str, object]:
    """Return the settings that attention models add to `SequenceModel.search_space`."""
    return {
        "layers": trial.suggest_int("layers", 1, 2),
        "heads": trial.suggest_categorical("heads", [2, 4, 8]),
    }
