"""The linkers, which turn a `CompileRequest` into something to call. Internal."""
