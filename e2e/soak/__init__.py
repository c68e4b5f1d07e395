"""Real jobs under seeded random faults, judged by what the jobs themselves wrote."""
