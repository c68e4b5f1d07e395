"""What follows a loss: the rule, its budget, and the next submission."""
