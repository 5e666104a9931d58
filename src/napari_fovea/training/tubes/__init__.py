"""The networks for vessels in any plane or volume, and the runs that train them."""
