"""One file a cause. Each has a rule that takes a Case and gives a Verdict, or None."""
