"""One job's life, from its plan until it is settled. `decide` lists the steps."""
