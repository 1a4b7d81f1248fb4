"""The fast loop that runs tasks, and the slow loop that learns from them."""
