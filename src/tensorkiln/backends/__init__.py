"""Private. Back ends turn kernels into code and run it."""
