"""Graph neural networks as question embeddings."""
