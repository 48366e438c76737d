"""The Validator's second node: audits the labels with the Embedder's embeddings."""
