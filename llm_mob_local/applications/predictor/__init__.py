"""`Predictor`: predictions of future stays, with fitting, backtesting and persistence."""
