"""keysieve throughput: times a whole model's decode step under a method, dense attention and no attention."""
