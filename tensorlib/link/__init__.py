"""The linkers, which turn a `Job` into something to call. Internal."""
