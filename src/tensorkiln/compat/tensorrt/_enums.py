"""TensorRT's enumerations."""

from enum import Enum, auto


class ActivationType(Enum):
    RELU = auto()
    SIGMOID = auto()
    TANH = auto()
    LEAKY_RELU = auto()
    ELU = auto()
    SELU = auto()
    SOFTSIGN = auto()
    SOFTPLUS = auto()
    CLIP = auto()
    HARD_SIGMOID = auto()
    SCALED_TANH = auto()
    THRESHOLDED_RELU = auto()
    GELU_ERF = auto()
    GELU_TANH = auto()


class UnaryOperation(Enum):
    EXP = auto()
    LOG = auto()
    SQRT = auto()
    RECIP = auto()
    ABS = auto()
    NEG = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    SINH = auto()
    COSH = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()
    CEIL = auto()
    FLOOR = auto()
    ERF = auto()
    NOT = auto()
    SIGN = auto()
    ROUND = auto()
    ISINF = auto()
    ISNAN = auto()


class ElementWiseOperation(Enum):
    SUM = auto()
    PROD = auto()
    MAX = auto()
    MIN = auto()
    SUB = auto()
    DIV = auto()
    POW = auto()
    FLOOR_DIV = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    EQUAL = auto()
    GREATER = auto()
    LESS = auto()


class ReduceOperation(Enum):
    SUM = auto()
    PROD = auto()
    MAX = auto()
    MIN = auto()
    AVG = auto()


class SampleMode(Enum):
    STRICT_BOUNDS = auto()
    WRAP = auto()
    CLAMP = auto()
    FILL = auto()
    REFLECT = auto()


class TensorLocation(Enum):
    DEVICE = auto()
    HOST = auto()


class TensorIOMode(Enum):
    NONE = auto()
    INPUT = auto()
    OUTPUT = auto()


class MemoryPoolType(Enum):
    WORKSPACE = auto()


class BuilderFlag(Enum):
    FP16 = auto()
    BF16 = auto()
    INT8 = auto()
    FP8 = auto()
    TF32 = auto()
    DEBUG = auto()
    REFIT = auto()
    SPARSE_WEIGHTS = auto()
    OBEY_PRECISION_CONSTRAINTS = auto()
    PREFER_PRECISION_CONSTRAINTS = auto()
