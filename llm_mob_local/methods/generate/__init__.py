"""`generate`: the paper's method, in which a language model writes the answer."""
