"""What users do with results: summaries, selections, figures and the matrices behind them."""
