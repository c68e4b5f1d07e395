"""Why an execution failed, and on which rank: pure functions of the end of the ranks' output."""
