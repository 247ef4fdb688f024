"""Keys, order statistics, running totals and softmax: work on each group's members."""
