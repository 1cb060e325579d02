/* Taking values from a mapped file, which saves the copy that a read makes. */
#include "kernels.h"

#include <signal.h>
#include <sys/resource.h>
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

/* Whether the bytes at these positions are in memory. A mapping would fetch the others page by
 * page, so they are better read. Where the system cannot tell, as on most network file systems, all
 * are read. `mincore` would be simpler, but says yes to all of a file that one may not write to. */
int are_cached(int file, const int64_t positions[PROBES]) {
#ifdef RWF_NOWAIT
    char byte;
    struct iovec into = {&byte, 1};
    struct rusage before, after;
    getrusage(RUSAGE_THREAD, &before);
    for (int n = 0; n < PROBES; n++)
        if (preadv2(file, &into, 1, positions[n], RWF_NOWAIT) != 1) return 0;
    getrusage(RUSAGE_THREAD, &after);
    return after.ru_inblock == before.ru_inblock; /* a fast disk can answer without a wait */
#else
    return 0;
#endif
}

/* seems_cached(file, start, size): whether a sample of those bytes, with the last, is in memory. */
PyObject *seems_cached(PyObject *self, PyObject *arguments) {
    int file;
    long long start, size;
    int64_t positions[PROBES];
    if (!PyArg_ParseTuple(arguments, "iLL", &file, &start, &size) ||
        !require(0 <= start && 0 <= size && size < INT64_MAX - start, "a position is out of range"))
        return NULL;
    for (int n = 0; n < PROBES; n++) positions[n] = start + size - 1 - size / PROBES * n;
    return PyBool_FromLong(size && are_cached(file, positions));
}
