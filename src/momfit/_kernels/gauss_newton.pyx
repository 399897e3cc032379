"""Damped Gauss-Newton on a tape: (J'WJ + damping D) step = J'Wr, for LANES problems at a time.

Each round makes one pass at the lanes' trial points. The machine then judges the trials and steps,
in all lanes at once, and names the lanes that need more: a poor step, a bound, an ill-conditioned
system, or the end. Those are dealt with here.

D follows the diagonal of J'WJ and every threshold is a ratio, so nothing here has units.
"""

cimport cython
from libc.math cimport INFINITY, sqrt

from .bounds cimport clip, entry, hold_leaving, hold_pressed, shorten
from .machine cimport ACCEPT, CHOLESKY_PIVOT, LANES, POOR, REJECT, ROUNDING, SKIP
from .queue cimport Lane, LaneQueue
from .solver cimport (
    CONVERGED,
    DIVERGED,
    EXHAUSTED,
    NOT_FINITE,
    STALLED,
    UNIDENTIFIED,
    Problems,
    Solution,
    Solver,
)
from .triangle cimport damped_step, reveal_rank


cdef inline int take_lowest(unsigned* lanes) noexcept nogil:
    """Removes a lane from a set of eight, with no branch to mispredict."""
    cdef unsigned bit = lanes[0] & -lanes[0]
    lanes[0] ^= bit
    return 4 * (bit & 0xF0 != 0) + 2 * (bit & 0xCC != 0) + (bit & 0xAA != 0)


@cython.final
cdef class CompiledSolver(LaneQueue):
    cdef Solver twin(self):
        return CompiledSolver(self.tape, self.linear_flags, self.response, self.weight, 1)

    cdef inline double* triangle_of(self, int lane) noexcept nogil:
        return self.triangles + lane * (self.k + 1) * (self.k + 1)

    cdef int solve_each(self, Problems* problems, Solution* solution) except -1 nogil:
        cdef int lane
        cdef unsigned lanes
        self.begin(problems, solution)
        while self.n_active:
            self.all.sums, self.all.kept = self.all.kept, self.all.sums
            self.passes.run(self.all.trial, self.all.sums)
            lanes = self.tape.machine.judge(&self.all) | self.watched
            while lanes:
                self.review(take_lowest(&lanes))
            lanes = self.tape.machine.advance(&self.all) | self.watched
            while lanes:
                lane = take_lowest(&lanes)
                if self.all.verdict[lane] != SKIP:
                    self.propose(lane)
        return 0

    cdef inline double floor(self, int lane) noexcept nogil:
        """A gain below this moves no fitted value."""
        return ROUNDING * (self.all.energy[lane] + self.all.response[lane])

    cdef double noise(self, int lane) noexcept nogil:
        """How far rounding alone can move the cost."""
        cdef double cost = self.all.cost[lane]
        return 8 * sqrt(self.floor(lane)) * sqrt(cost) + 1e-15 * cost + self.floor(lane)

    cdef void need_response(self, int lane) noexcept nogil:
        if self.all.response[lane] == 0:
            self.all.response[lane] = self.passes.energy(lane)

    cdef void review(self, int lane) noexcept nogil:
        """Turns the machine's verdict into a final one, and sets the damping for the next step."""
        cdef Lane* state = &self.lanes[lane]
        cdef double cost = entry(&self.all, lane, self.k, self.k)
        if self.all.cost[lane] == INFINITY:
            if self.all.verdict[lane] == REJECT or (
                state.is_warm and not self.is_like_sample(lane)
            ):
                self.all.cost[lane] = cost
                self.finish(lane, NOT_FINITE, self.all.trial)
                return
        elif self.all.verdict[lane] == REJECT:
            self.reject(lane)
            return
        elif self.all.verdict[lane] == POOR and not self.takes_poor_step(lane, cost):
            return
        state.growth, state.has_triangle, self.all.verdict[lane] = 2, False, ACCEPT
        if self.all.is_bounded:
            hold_pressed(&self.all, lane, self.all.trial)

    cdef bint takes_poor_step(self, int lane, double cost) noexcept nogil:
        """Whether to accept a step that gained well under its promise. If not, deals with it."""
        cdef double predicted = self.all.share[lane] * self.all.gain[lane]
        self.need_response(lane)
        if predicted <= self.noise(lane):
            # The cost cannot tell such steps apart. They are taken while they keep shrinking.
            if cost <= self.all.cost[lane] + self.noise(lane):
                return True
            self.lanes[lane].is_stuck = True
        elif self.correct(lane, cost, predicted):
            return False
        elif self.all.cost[lane] - cost > 1e-4 * predicted:
            self.all.damping[lane] = max(2 * self.all.damping[lane], 0.1 * self.all.pivot[lane])
            return True
        self.reject(lane)
        return False

    cdef void restore_sums(self, int lane) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.passes.n_sums):
            self.all.sums[i * LANES + lane] = self.all.kept[i * LANES + lane]
        self.watch(lane, True)

    cdef void reject(self, int lane) noexcept nogil:
        cdef Lane* state = &self.lanes[lane]
        self.restore_sums(lane)
        self.need_response(lane)
        # Damping far below the least pivot would change nothing.
        self.all.damping[lane] = max(
            state.growth * self.all.damping[lane], 0.3 * self.all.pivot[lane], 1e-26
        )
        state.growth *= 2
        state.rejections += 1
        state.is_stuck |= self.all.damping[lane] > 1e30
        self.all.verdict[lane], self.all.last_gain[lane] = REJECT, 0
        if self.all.is_bounded:
            hold_pressed(&self.all, lane, self.all.theta)

    cdef bint correct(self, int lane, double cost, double predicted) noexcept nogil:
        """Solves a poor trial's linear parameters afresh, which follows a curved valley."""
        cdef Lane* state = &self.lanes[lane]
        cdef double gain = self.all.gain[lane], pivot = self.all.pivot[lane]
        cdef Py_ssize_t i
        if not self.has_linear or state.is_corrected:
            return False
        if self.all.is_bounded:
            hold_pressed(&self.all, lane, self.all.trial)
        for i in range(self.k):
            self.all.ridge[i * LANES + lane] = (
                self.all.held[i * LANES + lane] if self.is_linear[i] else INFINITY
            )
        self.solve_lane(lane)
        cost = cost * (1 - 1e-12) - self.all.gain[lane]
        # The corrected trial is held to the promise of the first.
        self.all.gain[lane], self.all.pivot[lane] = gain, pivot
        if not cost < self.all.cost[lane] - 0.25 * predicted:
            return False
        for i in range(self.k):
            self.all.trial[i * LANES + lane] += self.all.step[i * LANES + lane]
        if self.all.is_bounded and clip(&self.all, lane):
            self.all.is_clipped[lane] = True
        self.restore_sums(lane)
        state.is_corrected, self.all.verdict[lane] = True, SKIP
        return True

    cdef void solve_lane(self, int lane) noexcept nogil:
        """Redoes one lane's step and leaves the others', which may have been refined."""
        cdef double[LANES] gain, pivot
        cdef Py_ssize_t i
        self.tape.machine.solve(
            self.k, self.all.sums, self.all.ridge, self.spare_step, gain, pivot, self.all.work
        )
        self.all.gain[lane], self.all.pivot[lane] = gain[lane], pivot[lane]
        for i in range(self.k):
            self.all.step[i * LANES + lane] = self.spare_step[i * LANES + lane]

    cdef bint refine_step(self, int lane) except -1 nogil:
        """Redoes the lane's step where the plain Cholesky solve is not the answer. True if so."""
        cdef Lane* state = &self.lanes[lane]
        cdef bint is_redone = False
        while True:
            if not self.all.pivot[lane] > CHOLESKY_PIVOT:
                if not state.has_triangle:
                    self.passes.triangle(
                        lane, self.all.theta, self.all.ridge, self.triangle_of(lane)
                    )
                    state.has_triangle = not self.all.is_bounded
                reveal_rank(
                    &self.factor, self.triangle_of(lane), self.all.ridge + lane, LANES,
                    self.rank_tolerance,
                )
                self.all.gain[lane] = damped_step(
                    &self.factor, self.all.ridge + lane, LANES, self.all.step + lane, LANES
                )
                is_redone = True
            if not self.all.is_bounded or not hold_leaving(&self.all, lane):
                return is_redone
            self.solve_lane(lane)
            is_redone = True

    cdef inline bint is_settled(self, int lane) noexcept nogil:
        return self.tape.machine.find_settled(&self.all) >> lane & 1

    cdef bint is_damped(self, int lane) noexcept nogil:
        """Whether the damping is enough to hide a flat direction."""
        cdef Py_ssize_t i
        cdef double ridge, share = self.all.pivot[lane] * (1e-3 if self.all.digits[lane] else 0.1)
        for i in range(self.k):
            ridge = self.all.ridge[i * LANES + lane]
            if ridge != INFINITY and ridge > share * entry(&self.all, lane, i, i):
                return True
        return False

    cdef inline int propose(self, int lane) except -1 nogil:
        """Ends the lane's problem, or readies its next trial."""
        cdef Lane* state = &self.lanes[lane]
        cdef bint is_settled = self.all.settled >> lane & 1
        if (self.all.is_bounded or not self.all.pivot[lane] > CHOLESKY_PIVOT) and (
            self.refine_step(lane)
        ):
            is_settled = self.is_settled(lane)
        if is_settled:
            return self.examine(lane, True)
        if state.is_stuck or (
            self.all.gain[lane] >= self.all.last_gain[lane] > 0
            and self.all.gain[lane] <= self.noise(lane)
        ):
            state.is_stuck = True
            return self.examine(lane, False)
        if self.all.passes[lane] >= self.all.most_passes or (
            state.rejections > 1 and state.coarseness > 1
        ):
            self.finish(lane, EXHAUSTED, self.all.theta)
        else:
            self.take_step(lane, self.stretch_for(lane) if self.all.slow >> lane & 1 else 1)
        return 0

    cdef inline int examine(self, int lane, bint is_settled) except -1 nogil:
        """The damped steps have died out. Only the undamped one can say whether that is the end."""
        cdef Lane* state = &self.lanes[lane]
        cdef Py_ssize_t i
        if not self.all.pivot[lane] > CHOLESKY_PIVOT or self.is_damped(lane):
            for i in range(self.k):
                self.all.ridge[i * LANES + lane] = self.all.held[i * LANES + lane]
            self.solve_lane(lane)
            self.refine_step(lane)
            is_settled = self.is_settled(lane)
        if is_settled:
            return self.conclude(lane, True)
        self.need_response(lane)
        if state.is_stuck or state.releases:
            # Rounding, or curvature that Gauss-Newton leaves out, keeps the offset from falling.
            if self.all.gain[lane] <= max(
                1e-7 * self.all.cost[lane] / self.all.rows[lane], 1e8 * self.floor(lane)
            ):
                return self.conclude(lane, False)
        self.all.damping[lane] = min(self.all.damping[lane], 1e-4 * self.all.pivot[lane])
        state.releases += 1
        state.is_stuck, state.growth, self.all.last_gain[lane] = False, 2, 0
        if state.releases > 2:
            self.finish(lane, STALLED, self.all.theta)
        else:
            self.take_step(lane, 1)
        return 0

    cdef inline int conclude(self, int lane, bint take_step) except -1 nogil:
        """Ends a problem at its optimum, with a last step too small to need a pass of its own."""
        cdef double gain = self.all.gain[lane]
        cdef int status = CONVERGED
        if not self.all.pivot[lane] > CHOLESKY_PIVOT and self.factor.rank < self.factor.n_free:
            status = (
                DIVERGED if self.all.had_full_rank[lane] and self.has_run_off(lane)
                else UNIDENTIFIED
            )
        elif self.all.passes[lane] > 10 and (
            gain * self.all.rows[lane] > 1e-4 * self.all.cost[lane] and self.has_run_off(lane)
        ):
            # Only rounding ended it: a curve that is all but a straight line, say.
            status = DIVERGED
        if take_step and gain > self.floor(lane):
            self.take_step(lane, 1)
            self.all.cost[lane] = max(0.0, self.all.cost[lane] - self.all.share[lane] * gain)
        else:
            self.stay(lane)
        self.finish(lane, status, self.all.trial)
        return 0

    cdef void stay(self, int lane) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.k):
            self.all.trial[i * LANES + lane] = self.all.theta[i * LANES + lane]

    cdef bint has_run_off(self, int lane) noexcept nogil:
        """Terms far larger than the data, cancelling each other, mark a run to infinity."""
        cdef Py_ssize_t i
        cdef double terms = 0
        cdef bint is_curved = False
        for i in range(self.k):
            if not self.is_linear[i]:
                is_curved |= self.all.fixed[i * LANES + lane] == 0
            elif self.all.fixed[i * LANES + lane] == 0:
                terms += entry(&self.all, lane, i, i) * self.all.theta[i * LANES + lane] ** 2
        self.need_response(lane)
        return is_curved and terms > 1e8 * self.all.response[lane] > 0

    cdef double stretch_for(self, int lane) noexcept nogil:
        """Large residuals curve the cost in a way that Gauss-Newton leaves out, so its steps fall
        short or overshoot by a steady factor. The last step's drop shows the factor."""
        cdef Lane* state = &self.lanes[lane]
        cdef double gain = self.all.gain[lane], last_gain = self.all.last_gain[lane]
        if (
            gain >= 4 * last_gain or gain * self.all.rows[lane] > self.all.cost[lane]
            or state.is_corrected or self.all.is_clipped[lane]
            or self.all.damping[lane] > 0.1 * self.all.pivot[lane]
        ):
            return 1
        cdef double stretch = self.all.share[lane]
        cdef double curvature = (2 - self.all.drop[lane] / (stretch * last_gain)) / stretch
        cdef double rate = (1 - stretch * curvature) ** 2
        # The factor holds along the last step. One of the length that it implies is parallel.
        if not 0.7 * rate < gain / last_gain < 1.4 * rate:
            return 1
        curvature = min(max(curvature, 0.1), 3)
        self.all.least_left[lane] = max(
            self.all.least_left[lane], 4 * ((1 - curvature) / curvature) ** 2
        )
        return 1 / curvature

    cdef inline void take_step(self, int lane, double stretch) noexcept nogil:
        """Makes theta + stretch * step the trial, within bounds."""
        cdef Lane* state = &self.lanes[lane]
        cdef Py_ssize_t i, at
        for i in range(self.k):
            at = i * LANES + lane
            self.all.step[at] *= stretch
            self.all.trial[at] = self.all.theta[at] + self.all.step[at]
        self.all.share[lane] = stretch
        state.is_corrected = False
        self.all.is_clipped[lane] = self.all.is_bounded and clip(&self.all, lane)
        if self.all.is_clipped[lane]:
            self.all.share[lane] = shorten(&self.all, lane) / self.all.gain[lane]
        self.watch(
            lane,
            stretch != 1 or state.has_triangle or state.growth > 2
            or self.all.is_clipped[lane] != 0 or self.all.pressed >> lane & 1,
        )
