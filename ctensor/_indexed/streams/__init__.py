"""`aggregate` over batches: the Aggregator, its running states and its stored form."""
