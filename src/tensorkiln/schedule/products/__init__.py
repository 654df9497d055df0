"""What is particular to scheduling matrix products and convolutions.

It takes their nodes and a target, and gives rewritten nodes, recipes for packed weights and a kernel's loads.

integers  rewrites a product of 8-bit codes for a dot-product instruction
halves    rewrites a product of 16-bit floats, for an instruction that takes pairs or in float32
thin      rewrites products with one row, few columns or short runs
winograd  rewrites a convolution as two transforms and a smaller, grouped one
packing   chooses a constant operand's microkernel, and lays it out in panels
operands  emits the loads of both operands

Start at `operands`.
"""
