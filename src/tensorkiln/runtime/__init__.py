"""Private. Runs a program on a device: sizes, checks, memory and stages."""
