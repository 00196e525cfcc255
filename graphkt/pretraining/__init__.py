"""Pre-training of GraphKT's and LogisticKT's prior on simulated courses, without real answers."""
