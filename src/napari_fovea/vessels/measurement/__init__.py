"""From a mask to numbers: thinning, the graph, smooth centrelines, and the tables."""
