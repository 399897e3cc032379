"""Threads and interrupts, for code that runs without the GIL."""

from cpython.exc cimport PyErr_CheckSignals

from momfit._parallel import raise_if_cancelled, spread


cdef class BoundTask:
    """Runs a stretch of the tasks, since a thread must wait for the GIL between stretches."""

    cdef Task task
    cdef void* context
    cdef Py_ssize_t count, n_stretches

    def __call__(self, Py_ssize_t stretch):
        cdef Py_ssize_t index, size = self.count // self.n_stretches
        cdef Py_ssize_t extra = self.count % self.n_stretches
        cdef Py_ssize_t first = stretch * size + min(stretch, extra)
        with nogil:
            for index in range(first, first + size + (stretch < extra)):
                self.task(self.context, index)


cdef int run_in_threads(Task task, void* context, Py_ssize_t count, int workers) except -1 with gil:
    cdef BoundTask bound = BoundTask()
    bound.task, bound.context, bound.count = task, context, count
    # Ctrl-C is heard between stretches, so they stay short.
    bound.n_stretches = min(count, max(4 * <Py_ssize_t>workers, count // 16))
    spread(bound, bound.n_stretches, workers)
    return 0


cdef int run_tasks(Task task, void* context, Py_ssize_t count, int workers) except -1 nogil:
    cdef Py_ssize_t index
    if workers > 1 and count > 1:
        return run_in_threads(task, context, count, workers)
    for index in range(count):
        task(context, index)
    return 0


cdef int check_interrupt() except -1 nogil:
    with gil:
        PyErr_CheckSignals()
        raise_if_cancelled()
    return 0
