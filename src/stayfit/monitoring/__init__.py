"""Between refreshes: `monitor` checks a model, and `backtest` replays a history."""
