"""Between refreshes: `monitor` watches a model, and `backtest` replays a history."""
