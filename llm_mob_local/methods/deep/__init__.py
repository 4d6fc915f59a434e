"""The paper's five deep baselines, approximated from their outlines."""
