"""`describe`: a text description of one user, with their inferred home and workplace."""
