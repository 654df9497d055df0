"""Private. What the reporting commands work out. Each tool returns a record, which `cli` prints.

inspection    what a model takes, gives and holds, and all in it that is unsupported
verification  the engine against the interpreter, kernel by kernel
explanation   what the passes, the scheduler and the back end made of a model
profiling     a profile as a page and as a trace
running       what `run` and `bench` report
"""
