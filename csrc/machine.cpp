// One machine. Compiled once per instruction set, with MF_ISA naming it.
#include "operations.hpp"
#include "ranks.hpp"
#include "rounds.hpp"

#define MF_QUOTE_(name) #name
#define MF_QUOTE(name) MF_QUOTE_(name)

extern "C" const mf_machine MF_JOIN(mf_machine_, MF_ISA) = {
    MF_QUOTE(MF_ISA), operations, sizeof operations / sizeof *operations, run, mask, accumulate,
    solve, judge, advance, find_settled, middle_pair,
};
