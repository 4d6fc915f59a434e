"""`habit`: a learned ranker on features of a user's habits, with no language model."""
