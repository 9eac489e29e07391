"""From a user's graph to the program that a linker runs. Internal."""
