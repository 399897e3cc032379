from momfit._kernels.rows import Rows
from momfit._typing import Flags, Floats

class Shapes:
    def __init__(
        self,
        rows: Rows,
        jacobian: Floats,
        silences: Flags,
        steps: Floats,
        floors: Floats,
        response: int,
        weight: int,
        seed: int,
    ) -> None: ...
    def best(self) -> tuple[Floats, Floats, Floats, Floats]: ...
    def mixtures(self, fit_sds: Floats) -> Floats: ...
