"""Models that consist of an embedding and a head, and their training and inference loops."""
