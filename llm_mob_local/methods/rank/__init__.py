"""`rank`: a language model's own probabilities for the next place, and fine-tuning for it."""
