"""Private. The contract with back ends: kernels, programs, targets, and the math that they all share."""
