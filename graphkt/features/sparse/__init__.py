"""The sparse fields of the factorization machines."""
