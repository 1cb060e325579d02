/* Stored tables. */
#include "kernels.h"

#include <fcntl.h>
#include <sys/uio.h>

/* read_rows */

#define RUN_BYTES (32 << 10) /* of neighbouring rows in one read, which stay in the first cache */

typedef struct {
    int file, is_announced;
    int64_t offset;
    const int64_t *rows, *order;
    Size count, row_bytes;
    char *out;
    float divisor;
    int are_floats, finite;
} Table;

INLINE int64_t start_of(const Table *table, Size n) {
    return table->offset + table->rows[table->order[n]] * table->row_bytes;
}

/* How many rows from the nth on lie side by side. */
static Size run_at(const Table *table, Size n) {
    Size run = 1;
    while (n + run < table->count && (run + 1) * table->row_bytes <= RUN_BYTES &&
           start_of(table, n + run) == start_of(table, n) + run * table->row_bytes)
        run++;
    return run;
}

/* Gives 0, an errno, or EOF. At the first row that is not in the page cache, the disk is asked
 * for all the others too, so that it does not serve them one after the other. */
static int read_run(Table *table, Size n, char *buffer, Size size) {
#ifdef RWF_NOWAIT
    if (!table->is_announced) {
        struct iovec whole = {buffer, size};
        if (preadv2(table->file, &whole, 1, start_of(table, n), RWF_NOWAIT) == size) return 0;
        for (Size next = n, run; next < table->count; next += run) {
            run = run_at(table, next);
            posix_fadvise(table->file, start_of(table, next), run * table->row_bytes,
                          POSIX_FADV_WILLNEED);
        }
        table->is_announced = 1;
    }
#endif
    for (Size done = 0; done < size;) {
        Size got = pread(table->file, buffer + done, size - done, start_of(table, n) + done);
        if (got > 0) done += got;
        else if (got == 0) return EOF;
        else if (errno != EINTR) return errno;
    }
    return 0;
}

typedef float Unaligned __attribute__((aligned(1))); /* a table may start at any byte */

VECTORISED static int divide_row(float *restrict out, const Unaligned *restrict row, Size width,
                                 float divisor, const char *next_out, const char *next_row) {
    int finite = 1;
    for (Size done = 0; done < width; done += 4 * LANES) {
        Size stop = done + 4 * LANES < width ? done + 4 * LANES : width;
        for (int line = 0; line < 4; line++)
            write_soon(next_out, 4 * done + 64 * line), read_soon(next_row, 4 * done + 64 * line);
        for (Size at = done; at < stop; at++) {
            out[at] = row[at] / divisor;
            finite &= fabsf(row[at]) < INFINITY;
        }
    }
    return finite;
}

static void put_row(Table *table, Size n, const char *row, const char *next_row) {
    Size size = table->row_bytes;
    char *place = table->out + table->order[n] * size;
    char *next = table->out + table->order[(n + 1) % table->count] * size;
    if (!table->are_floats) memcpy(place, row, size);
    else table->finite &= divide_row((void *)place, (void *)row, size / 4, table->divisor, next,
                                     next_row);
}

static int put_read_rows(Table *table) {
    char *buffer;
    int failure = posix_memalign((void **)&buffer, 64, table->row_bytes + RUN_BYTES);
    if (failure) return failure;
    for (Size n = 0, run; n < table->count && !failure; n += run) {
        run = run_at(table, n);
        failure = read_run(table, n, buffer, run * table->row_bytes);
        for (Size each = 0; each < run && !failure; each++)
            put_row(table, n + each, buffer + each * table->row_bytes, buffer);
    }
    free(buffer);
    return failure;
}

static void put_mapped_rows(Table *table, const char *mapped) {
    for (Size n = 0; n < table->count; n++)
        put_row(table, n, mapped + start_of(table, n),
                mapped + start_of(table, (n + 1) % table->count));
}

/* Whether the rows were in memory, and it could take them from the file's `mapping`. */
static int try_mapped_rows(Table *table, const Py_buffer *mapping) {
    int64_t end = 0, probed[PROBES];
    for (Size n = 0; n < table->count; n++) end = Py_MAX(end, start_of(table, n) + table->row_bytes);
    for (int n = 0; n < PROBES; n++) /* the last byte too, which shows a cut */
        probed[n] = n ? start_of(table, table->count * n / PROBES) : end - 1;
    return end <= mapping->len && are_cached(table->file, probed) &&
           GUARDED(put_mapped_rows(table, mapping->buf));
}

PyObject *read_rows(PyObject *self, PyObject *arguments) {
    ARRAY(out);
    ARRAY(rows);
    ARRAY(order);
    ARRAY(mapping);
    PyObject *to, *wanted, *sorted;
    int file, failure = 0;
    long long offset;
    float divisor;
    if (!PyArg_ParseTuple(arguments, "OiLOOf|z*", &to, &file, &offset, &wanted, &sorted, &divisor,
                          &mapping) ||
        !get(to, &out, WRITE, 2, "Bf") || !get(wanted, &rows, READ, 1, "lq") ||
        !get(sorted, &order, READ, 1, "lq") ||
        !require(rows.len == 8 * out.shape[0] && rows.shape[0] == out.shape[0] &&
                     order.len == rows.len && order.shape[0] == out.shape[0], "the shapes differ"))
        return NULL;
    Size size = out.shape[1] * out.itemsize;
    Table table = {.file = file, .offset = offset, .rows = rows.buf, .order = order.buf,
                   .count = out.shape[0], .row_bytes = size, .out = out.buf, .divisor = divisor,
                   .are_floats = has_type(&out, "f"), .finite = 1};
    for (Size n = 0; n < table.count; n++)
        if (!require(0 <= table.order[n] && table.order[n] < table.count && 0 <= offset &&
                         0 <= table.rows[n] && table.rows[n] < (INT64_MAX - offset) / (size + 1),
                     "a position is out of range"))
            return NULL;
    if (out.len && !try_mapped_rows(&table, &mapping)) {
        Py_BEGIN_ALLOW_THREADS
        failure = put_read_rows(&table);
        Py_END_ALLOW_THREADS
    }
    if (!failure) return PyBool_FromLong(table.finite);
    if (failure == EOF) return PyErr_Format(PyExc_EOFError, "the file ends before a row");
    errno = failure;
    return PyErr_SetFromErrno(PyExc_OSError);
}

/* expand_columns */

#define TILE 64 /* frames, whose part of the result stays in the first cache */

VECTORISED static void expand_all(float *out, Size count, Size width, const uint8_t *codes,
                                  Size height, const float *knots) {
    for (Size done = 0; done < count; done += TILE) {
        Size size = Py_MIN(TILE, count - done);
        for (Size column = 0; column < width; column++) {
            const float *at = knots + 4 * column;
            const uint8_t *code = codes + column * height + done;
            float low = (at[1] - at[0]) / 64, middle = (at[2] - at[1]) / 128;
            float high = (at[3] - at[2]) * (1.f / 63), centre = at[1], values[TILE];
            for (Size n = 0; n < size; n++) {
                int level = code[n] - 64, below = Py_MIN(level, 0), above = Py_MAX(level - 128, 0);
                values[n] = centre + (below * low + (level - below - above) * middle + above * high);
            }
            for (Size n = 0; n < size; n++) out[(done + n) * width + column] = values[n];
        }
    }
}

PyObject *expand_columns(PyObject *self, PyObject *arguments) {
    ARRAY(out);
    ARRAY(codes);
    ARRAY(knots);
    PyObject *to, *from, *values;
    Size start;
    if (!PyArg_ParseTuple(arguments, "OOnO", &to, &from, &start, &values) ||
        !get(to, &out, WRITE, 2, "f") || !get(from, &codes, READ, 2, "B") ||
        !get(values, &knots, READ, 2, "f"))
        return NULL;
    Size count = out.shape[0], width = out.shape[1], height = codes.shape[1];
    if (!require(codes.shape[0] == width && knots.shape[0] == width && knots.shape[1] == 4 &&
                     0 <= start && start <= height - count, "the shapes differ"))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    expand_all(out.buf, count, width, (uint8_t *)codes.buf + start, height, knots.buf);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}
