"""The dense features of GraphKT and LogisticKT."""
