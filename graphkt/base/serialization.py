"""Conversion of an estimator to and from its stored form: settings, fitted attributes, identity."""

from typing import Self

from graphkt import storage
from graphkt.base.fitted_state import FittedStateMixin
from graphkt.errors import StoredFileError


class SerializationMixin(FittedStateMixin):
    """Stores the attributes that end in `_`, with the settings of the fit."""

    _unsaved_names: tuple[str, ...] = ()  # public attributes that `learn` set without a final `_`

    @property
    def _identity(self) -> str:
        """The digest by which a learner's state names its fit. It is stored, so that it survives
        upgrades of the file format."""
        return self._get_cached("identity", self._compute_identity)

    def _compute_identity(self) -> str:
        fitted = self._get_fitted_attributes()
        fitted.pop("added_", None)
        return storage.compute_digest([type(self).__name__, fitted])

    def _get_fitted_attributes(self) -> dict[str, object]:
        fitted = {name: value for name, value in sorted(vars(self).items()) if name.endswith("_")}
        if self._is_nested:  # it shares the outer estimator's catalog
            fitted.pop("catalog_", None)
        return fitted

    def _propagate_catalog(self) -> None:
        """Give nested estimators the `catalog_` that they were stored without."""
        for nested in self._get_fitted_attributes().values():
            if isinstance(nested, SerializationMixin) and hasattr(nested, "_fit_cache"):
                nested.__dict__.setdefault("catalog_", vars(self)["catalog_"])
                nested._propagate_catalog()

    def _to_stored(self) -> dict[str, object]:
        if self._unsaved_names:
            name = self._unsaved_names[0]
            raise StoredFileError(
                f"{type(self).__name__}.learn set {name}, which would be lost: only attributes "
                f"that end in _ are saved, so call it {name}_"
            )
        settings = self._get_effective_settings()
        if "device" in settings:
            settings["device"] = None  # the machine that loads the file may have another
        identity = None if self._is_nested else self._identity
        return {"settings": settings, "fitted": self._get_fitted_attributes(), "identity": identity}

    @classmethod
    def _from_stored(
        cls, settings: dict[str, object], fitted: dict[str, object], identity: str | None
    ) -> Self:
        estimator = cls(**settings)
        if fitted:
            estimator._init_fitted_state()
            estimator.__dict__.update(fitted)
        if "catalog_" in fitted:
            estimator._propagate_catalog()
        if identity is not None:
            estimator._fit_cache["identity"] = identity
        return estimator
