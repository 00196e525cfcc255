"""Base classes of estimators: settings, fitting, prediction, serialization and training hashes."""
