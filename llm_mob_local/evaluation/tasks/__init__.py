"""For each task: a line of `predictions.jsonl`, and the columns that are scored."""
