"""Names for the types that the layers pass to each other."""

import numpy as np
from numpy.typing import NDArray
lazy import matplotlib.figure
lazy import pandas as pd
lazy import xarray as xr

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]
type Flags = NDArray[np.bool_]
type Statuses = NDArray[np.int8]

# Reading a signature, as tab completion does, evaluates its annotations but not these aliases.
type DataFrame = pd.DataFrame
type Dataset = xr.Dataset
type Figure = matplotlib.figure.Figure
