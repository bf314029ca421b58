"""Which hints a row shows at each point of training."""
