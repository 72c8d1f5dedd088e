"""Backbones that read texts: BERT and its kin, as `sentence-transformers` publishes them."""
