/* Taking values from a mapped file, which saves the copy that a read makes. */
#include "kernels.h"

#include <signal.h>
#include <sys/uio.h>

/* Touching a page that a file has lost raises SIGBUS. While a kernel runs, that ends only it. */

static __thread sigjmp_buf *escape;
static struct sigaction others_action;
static int guards;

static void on_bus_error(int number) {
    if (escape) siglongjmp(*escape, 1);
    sigaction(number, &others_action, NULL);
    raise(number);
}

void start_guard(sigjmp_buf *place) {
    struct sigaction ours = {.sa_handler = on_bus_error, .sa_flags = SA_NODEFER}, found;
    /* Each time, since a fork may have left `guards` above zero, and a worker sets its own. */
    if (!sigaction(SIGBUS, &ours, &found) && found.sa_handler != on_bus_error) others_action = found;
    guards++;
    escape = place;
}

void end_guard(void) {
    escape = NULL;
    if (!--guards) sigaction(SIGBUS, &others_action, NULL);
}

/* A mapping would fetch the other pages one by one, so they are better read. Where the system
 * cannot tell, as on most network file systems, all are. */
int is_cached(int file, int64_t position) {
#ifdef RWF_NOWAIT
    char byte;
    struct iovec into = {&byte, 1};
    return preadv2(file, &into, 1, position, RWF_NOWAIT) == 1;
#else
    return 0;
#endif
}

#define PROBE_STEP (128 << 10) /* bytes */

/* seems_cached(file, start, size): whether a sample of those bytes, with the last, is in memory. */
PyObject *seems_cached(PyObject *self, PyObject *arguments) {
    int file, found = 1;
    long long start, size;
    if (!PyArg_ParseTuple(arguments, "iLL", &file, &start, &size) ||
        !require(0 <= start && 0 <= size && size < INT64_MAX - PROBE_STEP - start,
                 "a position is out of range"))
        return NULL;
    for (int64_t at = 0; found && at < size + PROBE_STEP - 1; at += PROBE_STEP)
        found = is_cached(file, start + Py_MIN(at, size - 1));
    return PyBool_FromLong(found);
}
