"""Names for the array types that the layers pass to each other."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]
type Flags = NDArray[np.bool_]
type Statuses = NDArray[np.int8]
