"""The linear losses, whose floor is the time of their matrix products."""
