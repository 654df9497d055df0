"""Private. The way through the compiler, and the engine that comes out."""
