"""Dtypes to try a case over."""

FLOATS = "float32 float64 float16 bfloat16"
INTEGERS = "int32 int8 int16 int64 uint8 uint16 uint32 uint64"
NUMBERS = f"{FLOATS} {INTEGERS}"
BITS = f"{INTEGERS} bool"
ALL = f"{NUMBERS} bool"
WIDTHS = "float32 bool bfloat16 int64"  # enough for what only moves elements
