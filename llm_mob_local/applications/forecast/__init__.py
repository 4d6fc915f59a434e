"""`forecast`: the expected arrivals at each place or in each area, hour by hour."""
