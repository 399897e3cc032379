from momfit._typing import Floats, Integers

FLIPPED_ROWS: int

def solve_multipliers(
    moments: Floats, lengths: Integers, with_weights: bool = False
) -> tuple[Floats, Floats, Floats]: ...
def log_ratios(moments: Floats) -> tuple[Floats, Floats]: ...
def flipped_ratios(
    moments: Floats, lengths: Integers, signs: Floats, normals: Floats, n_given: int = 0
) -> Floats: ...
