/* The functions of reference.py, which says what they do, and `grey_from_yuv`.
 *
 * Each checks the types and shapes of its arrays, and then works without the GIL. The loops are
 * plain C that the compiler vectorises. setup.py forbids fused multiply-adds, so every choice of
 * instructions gives the same bits.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <fcntl.h>
#include <math.h>
#include <stdint.h>
#include <sys/uio.h>
#ifdef __SSE2__
#include <immintrin.h>
#endif

/* Compiled twice; the loader picks one. Other processors get their standard vector unit. */
#if defined(__x86_64__) && defined(__GLIBC__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#define INSTRUCTIONS (__builtin_cpu_supports("avx2") ? "C with AVX2" : "C with SSE2")
#else
#define VECTORISED
#define INSTRUCTIONS "C"
#endif
#define INLINE static inline __attribute__((always_inline))
#define LANES 16 /* floats in a cache line */
#define AHEAD 4096
#define RUN_BYTES (32 << 10) /* of neighbouring rows in one read, which stay in the first cache */

typedef Py_ssize_t Size;

/* Arguments */

static void release(Py_buffer *view) { PyBuffer_Release(view); }
#define ARRAY(name) __attribute__((cleanup(release))) Py_buffer name = {0}
enum { READ = PyBUF_C_CONTIGUOUS, WRITE = READ | PyBUF_WRITABLE };

static int require(int holds, const char *problem) {
    if (!holds) PyErr_SetString(PyExc_ValueError, problem);
    return holds;
}

static int has_type(const Py_buffer *view, const char *codes) {
    return strlen(view->format) == 1 && strchr(codes, view->format[0]);
}

/* `codes` are those of the module `struct`. NumPy marks unaligned arrays, so they fail here. */
static int get(PyObject *array, Py_buffer *view, int flags, int axes, const char *codes) {
    return PyObject_GetBuffer(array, view, flags | PyBUF_FORMAT) == 0 &&
           require(view->ndim == axes && has_type(view, codes), "an array of the wrong kind");
}

/* A batch is larger than the caches, so it pays to ask early for the memory to be written. */
INLINE void write_soon(const void *place, Size bytes_ahead) {
    __builtin_prefetch((const void *)((uintptr_t)place + bytes_ahead), 1);
}

/* out[at] = VALUE, an expression of `at`. */
#define FILL(out, count, VALUE)                                         \
    do {                                                                \
        Size done = 0;                                                  \
        for (; done + LANES <= (count); done += LANES) {                \
            write_soon((out) + done, AHEAD);                            \
            _Pragma("GCC unroll 1") /* or it is not vectorised */       \
            for (int lane = 0; lane < LANES; lane++) {                  \
                Size at = done + lane;                                  \
                (out)[at] = (VALUE);                                    \
            }                                                           \
        }                                                               \
        for (Size at = done; at < (count); at++) (out)[at] = (VALUE);   \
    } while (0)

/* seed_words: O'Neill's seed_seq with a pool of four words, as NumPy's SeedSequence uses it */

INLINE uint32_t hashed(uint32_t word, uint32_t *factor, uint32_t step) {
    word ^= *factor;
    word *= *factor *= step;
    return word ^ word >> 16;
}

static PyObject *seed_words(PyObject *self, PyObject *number) {
    uint64_t entropy = PyLong_AsUnsignedLongLong(number), state[4] = {0};
    if (PyErr_Occurred()) return NULL;
    uint32_t pool[4] = {(uint32_t)entropy, entropy >> 32}, taking = 0x43b0d7e5, giving = 0x8b51f9dd;
    for (int n = 0; n < 4; n++) pool[n] = hashed(pool[n], &taking, 0x931e8875);
    for (int from = 0; from < 4; from++)
        for (int to = 0; to < 4; to++) {
            if (from == to) continue;
            pool[to] = 0xca01f9dd * pool[to] - 0x4973f715 * hashed(pool[from], &taking, 0x931e8875);
            pool[to] ^= pool[to] >> 16;
        }
    for (int n = 0; n < 8; n++)
        state[n / 2] |= (uint64_t)hashed(pool[n % 4], &giving, 0x58f38ded) << n % 2 * 32;
    return PyBytes_FromStringAndSize((const char *)state, sizeof state);
}

/* crop_frames */

INLINE void copy_piece(uint8_t *restrict out, const uint8_t *restrict line, Size size, Size at,
                       int length, int mirror) {
    for (int n = 0; n < length; n++) out[at + n] = line[mirror ? size - 1 - at - n : at + n];
}

INLINE void copy_square(uint8_t *out, const uint8_t *line, Size size, Size width, int mirror) {
    for (Size y = 0; y < size; y++, out += size, line += width) {
        if (size < LANES) {
            copy_piece(out, line, size, 0, size, mirror);
            continue;
        }
        write_soon(out, AHEAD), write_soon(out, AHEAD + 64);
        for (Size at = 0; at < size - LANES; at += LANES)
            copy_piece(out, line, size, at, LANES, mirror);
        copy_piece(out, line, size, size - LANES, LANES, mirror); /* it may overlap the others */
    }
}

/* A straight line in two parts. The coarse one is exact in float32, so only the sum is rounded. */
typedef struct {
    float slope, offset, fine_slope, fine_offset;
} Line;

INLINE float on_line(Line line, float level) {
    return (level * line.slope + line.offset) + (level * line.fine_slope + line.fine_offset);
}

/* Whether the line gives the table's very bits, as it nearly always does. It is much faster. */
INLINE int fit_line(Line *line, float *table, double mean, double std) {
    double slope = 1 / (255 * std), offset = -mean / std;
    double grid = exp2(ceil(log2(fabs(255 * slope) + fabs(offset))) - 23);
    line->slope = rint(slope / grid) * grid, line->fine_slope = slope - line->slope;
    line->offset = rint(offset / grid) * grid, line->fine_offset = offset - line->offset;
    int fits = 1;
    for (int level = 0; level < 256; level++) {
        table[level] = (level / 255.0 - mean) / std;
        fits &= table[level] == on_line(*line, level);
    }
    return fits;
}

INLINE void scale_levels(float *restrict out, const uint8_t *restrict levels, Size count,
                         Line line) {
    FILL(out, count, on_line(line, levels[at]));
}

/* With `square`, room for one frame's levels, `out` is float32. */
VECTORISED static void crop_all(const Py_buffer *out, const Py_buffer *frames, Size corner,
                                int mirror, uint8_t *square, double mean, double std) {
    Size size = out->shape[1], pixels = size * size, width = frames->shape[2];
    Line line = {0};
    float table[256];
    int fits = square && fit_line(&line, table, mean, std);
    for (Size frame = 0; frame < out->shape[0]; frame++) {
        const uint8_t *first = (uint8_t *)frames->buf + frame * frames->shape[1] * width + corner;
        uint8_t *levels = square ? square : (uint8_t *)out->buf + frame * pixels;
        if (mirror) copy_square(levels, first, size, width, 1);
        else copy_square(levels, first, size, width, 0);
        if (!square) continue;
        float *scaled = (float *)out->buf + frame * pixels;
        if (fits) scale_levels(scaled, levels, pixels, line);
        else FILL(scaled, pixels, table[levels[at]]);
    }
}

static PyObject *crop_frames(PyObject *self, PyObject *arguments) {
    ARRAY(out);
    ARRAY(frames);
    PyObject *to, *from;
    Size top, left;
    int mirror;
    double mean, std;
    if (!PyArg_ParseTuple(arguments, "OOnnpdd", &to, &from, &top, &left, &mirror, &mean, &std) ||
        !get(to, &out, WRITE, 3, "Bf") || !get(from, &frames, READ, 3, "B"))
        return NULL;
    Size size = out.shape[1], height = frames.shape[1], width = frames.shape[2];
    if (!require(out.shape[0] == frames.shape[0] && out.shape[2] == size, "the shapes differ") ||
        !require(0 <= top && top <= height - size && 0 <= left && left <= width - size,
                 "the crop leaves the frame"))
        return NULL;
    uint8_t *square = NULL;
    if (has_type(&out, "f") && !(square = malloc(size * size + 1))) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    crop_all(&out, &frames, top * width + left, mirror, square, mean, std);
    Py_END_ALLOW_THREADS
    free(square);
    Py_RETURN_NONE;
}

/* normalize_rows */

/* Of (value - centre), or of its square. In lanes, because the compiler may not reorder a sum. */
INLINE float mean_of(const float *row, Size width, float centre, int squared) {
    float sums[8] = {0}, rest = 0;
    Size at = 0;
    for (; at + 8 <= width; at += 8)
        for (int n = 0; n < 8; n++)
            sums[n] += (row[at + n] - centre) * (squared ? row[at + n] - centre : 1);
    for (; at < width; at++) rest += (row[at] - centre) * (squared ? row[at] - centre : 1);
    for (int n = 0; n < 4; n++) rest += sums[n] + sums[n + 4];
    return rest / width;
}

VECTORISED static void normalize_all(float *row, Size count, Size width) {
    for (; count && width; count--, row += width) {
        float mean = row[0] + mean_of(row, width, row[0], 0); /* exact for digital silence */
        float factor = 1 / sqrtf(mean_of(row, width, mean, 1) + 1e-5f);
        for (Size at = 0; at < width; at++) row[at] = (row[at] - mean) * factor;
    }
}

static PyObject *normalize_rows(PyObject *self, PyObject *array) {
    ARRAY(rows);
    if (!get(array, &rows, WRITE, 2, "f")) return NULL;
    Py_BEGIN_ALLOW_THREADS
    normalize_all(rows.buf, rows.shape[0], rows.shape[1]);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

/* scaled_log */

/* The C library's is not vectorised. x = 2^e m with m near 1, and ln m = 2 atanh((m-1)/(m+1)). */
INLINE float logarithm(float x) {
    const uint32_t root_of_half = 0x3f3504f3;
    union {
        float value;
        uint32_t bits;
    } m = {x};
    float exponent = (int32_t)(m.bits - root_of_half) >> 23;
    m.bits = ((m.bits - root_of_half) & 0x7fffff) + root_of_half;
    float s = (m.value - 1) / (m.value + 1), z = s * s;
    float series = 2 + z * (2.f / 3 + z * (2.f / 5 + z * (2.f / 7)));
    return exponent * (float)M_LN2 + s * series + (x - x); /* the last keeps a NaN */
}

/* Up to four bands, which in a pack lie side by side. Returns how many it has copied. */
INLINE Size copy_bands(const Py_buffer *out, const Py_buffer *values, Size band) {
    Size count = out->shape[1], step = values->strides[1] / 4, line = out->strides[0] / 4;
    Size bands = values->strides[0] == 4 && band + 4 <= out->shape[0] ? 4 : 1, at = 0;
    float *to = (float *)out->buf + band * line;
    const float *from = (float *)values->buf + band * (values->strides[0] / 4);
    if (step == 1 && bands == 1) {
        memmove(to, from, count * sizeof(float));
        return 1;
    }
#ifdef __SSE2__
    for (; bands == 4 && at + 4 <= count; at += 4) {
        __m128 square[4];
        for (int n = 0; n < 4; n++) square[n] = _mm_loadu_ps(from + (at + n) * step);
        _MM_TRANSPOSE4_PS(square[0], square[1], square[2], square[3]);
        for (int n = 0; n < 4; n++) _mm_storeu_ps(to + n * line + at, square[n]);
    }
#endif
    for (Size n = 0; n < bands; n++)
        for (Size rest = at; rest < count; rest++) to[n * line + rest] = from[n + rest * step];
    return bands;
}

VECTORISED static void log_all(const Py_buffer *out, const Py_buffer *values, float gain,
                               float floor, float mean, float factor) {
    for (Size band = 0, copied = 0, count = out->shape[1]; band < out->shape[0]; band++) {
        if (band == copied) copied += copy_bands(out, values, band);
        float *row = (float *)((char *)out->buf + band * out->strides[0]);
        FILL(row, count, (logarithm(row[at] * gain + floor) - mean) * factor);
    }
}

static PyObject *scaled_log(PyObject *self, PyObject *arguments) {
    ARRAY(out);
    ARRAY(values);
    PyObject *to, *from;
    float gain, floor, mean, std;
    if (!PyArg_ParseTuple(arguments, "OOffff", &to, &from, &gain, &floor, &mean, &std) ||
        !get(to, &out, PyBUF_STRIDES | PyBUF_WRITABLE, 2, "f") ||
        !get(from, &values, PyBUF_STRIDES, 2, "f") ||
        !require(out.shape[0] == values.shape[0] && out.shape[1] == values.shape[1],
                 "the shapes differ") ||
        !require(out.shape[1] < 2 || out.strides[1] == sizeof(float), "the rows have gaps"))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    log_all(&out, &values, gain, floor, mean, 1 / std);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

/* scale_samples */

VECTORISED static void scale_all(float *restrict out, const int16_t *restrict samples, Size count,
                                 float factor) {
    FILL(out, count, samples[at] * factor);
}

static PyObject *scale_samples(PyObject *self, PyObject *arguments) {
    ARRAY(out);
    ARRAY(samples);
    PyObject *to, *from;
    float factor;
    if (!PyArg_ParseTuple(arguments, "OOf", &to, &from, &factor) || !get(to, &out, WRITE, 1, "f") ||
        !get(from, &samples, READ, 1, "h") ||
        !require(out.shape[0] == samples.shape[0], "the shapes differ"))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    scale_all(out.buf, samples.buf, out.shape[0], factor);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

/* read_rows */

typedef struct {
    int file, is_announced;
    int64_t offset;
    const int64_t *rows, *order;
    Size count, row_bytes;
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

VECTORISED static int divide_row(float *restrict out, const float *restrict row, Size width,
                                 float divisor, const char *next_out) {
    int finite = 1;
    for (Size done = 0; done < width; done += 4 * LANES) {
        Size stop = done + 4 * LANES < width ? done + 4 * LANES : width;
        for (int line = 0; line < 4; line++) write_soon(next_out, 4 * done + 64 * line);
        for (Size at = done; at < stop; at++) {
            out[at] = row[at] / divisor;
            finite &= fabsf(row[at]) < INFINITY;
        }
    }
    return finite;
}

static PyObject *read_rows(PyObject *self, PyObject *arguments) {
    ARRAY(out);
    ARRAY(rows);
    ARRAY(order);
    PyObject *to, *wanted, *sorted;
    int file, failure = 0, finite = 1;
    long long offset;
    float divisor;
    if (!PyArg_ParseTuple(arguments, "OiLOOf", &to, &file, &offset, &wanted, &sorted, &divisor) ||
        !get(to, &out, WRITE, 2, "Bf") || !get(wanted, &rows, READ, 1, "lq") ||
        !get(sorted, &order, READ, 1, "lq") ||
        !require(rows.len == 8 * out.shape[0] && rows.shape[0] == out.shape[0] &&
                     order.len == rows.len && order.shape[0] == out.shape[0], "the shapes differ"))
        return NULL;
    Size size = out.shape[1] * out.itemsize;
    Table table = {file, 0, offset, rows.buf, order.buf, out.shape[0], size};
    for (Size n = 0; n < table.count; n++)
        if (!require(0 <= table.order[n] && table.order[n] < table.count && 0 <= offset &&
                         0 <= table.rows[n] && table.rows[n] < (INT64_MAX - offset) / (size + 1),
                     "a position is out of range"))
            return NULL;
    int are_floats = has_type(&out, "f");
    char *buffer;
    if (posix_memalign((void **)&buffer, 64, size + RUN_BYTES)) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    for (Size n = 0, run; n < table.count && !failure; n += run) {
        run = run_at(&table, n);
        failure = read_run(&table, n, buffer, run * size);
        for (Size each = 0; each < run && !failure; each++) {
            void *place = (char *)out.buf + table.order[n + each] * size;
            void *row = buffer + each * size;
            char *next = (char *)out.buf + table.order[(n + each + 1) % table.count] * size;
            if (are_floats) finite &= divide_row(place, row, out.shape[1], divisor, next);
            else memcpy(place, row, size);
        }
    }
    Py_END_ALLOW_THREADS
    free(buffer);
    if (!failure) return PyBool_FromLong(finite);
    if (failure == EOF) return PyErr_Format(PyExc_EOFError, "the file ends before a row");
    errno = failure;
    return PyErr_SetFromErrno(PyExc_OSError);
}

/* grey_from_yuv(out [H, W], y, y_step, u, u_step, v, v_step, is_halved)
 *
 * OpenCV's grey of the BGR that FFmpeg makes of BT.601's limited range. The planes are bytes, with
 * a line every `step`. FFmpeg rounds one way for 4:2:0 (`is_halved`) and another for 4:4:4, and not
 * on all processors alike, so the caller must compare the two before it relies on this. */

enum { LUMA = 9539, V_RED = 13075, U_GREEN = -3209, V_GREEN = -6660, U_BLUE = 16525 }; /* of 2^13 */
enum { RED = 9798, GREEN = 19235, BLUE = 3735, HALF = 16384 };                         /* of 2^15 */

INLINE int clipped(int level) { return level < 0 ? 0 : level > 255 ? 255 : level; }

INLINE void grey_of_444(uint8_t *restrict out, const uint8_t *y, const uint8_t *u, const uint8_t *v,
                        Size width) {
    for (Size x = 0; x < width; x++) {
        int luma = (y[x] - 16) * LUMA + 4096, cb = u[x] - 128, cr = v[x] - 128;
        int red = (luma + cr * V_RED) >> 13, green = (luma + cb * U_GREEN + cr * V_GREEN) >> 13;
        int blue = (luma + cb * U_BLUE) >> 13;
        blue = blue < 512 ? blue : 0; /* FFmpeg's sum overflows */
        out[x] = (RED * clipped(red) + GREEN * clipped(green) + BLUE * clipped(blue) + HALF) >> 15;
    }
}

#ifdef __SSE2__ /* whose rounding this is. The compiler's own vectors take twice as long. */
#define AVX2 __attribute__((target("avx2")))
#define HAS_420 __builtin_cpu_supports("avx2")
#define ALL _mm256_set1_epi16

AVX2 INLINE __m256i widened(__m128i bytes, int zero) {
    return _mm256_slli_epi16(_mm256_sub_epi16(_mm256_cvtepu8_epi16(bytes), ALL(zero)), 3);
}

AVX2 INLINE __m256i chroma(const uint8_t *eight) {
    __m128i bytes = _mm_loadl_epi64((const void *)eight);
    return widened(_mm_unpacklo_epi8(bytes, bytes), 128);
}

AVX2 INLINE __m256i plus(__m256i sum, __m256i values, int weight) {
    return _mm256_add_epi16(sum, _mm256_mulhi_epi16(values, ALL(weight)));
}

AVX2 INLINE __m256i all_clipped(__m256i levels) {
    return _mm256_min_epi16(_mm256_max_epi16(levels, ALL(0)), ALL(255));
}

AVX2 INLINE __m256i weighed(__m256i red_green, __m256i blue_one) {
    __m256i first = _mm256_madd_epi16(red_green, _mm256_set1_epi32(GREEN << 16 | RED));
    __m256i second = _mm256_madd_epi16(blue_one, _mm256_set1_epi32(HALF << 16 | BLUE));
    return _mm256_srai_epi32(_mm256_add_epi32(first, second), 15);
}

AVX2 static void grey_of_420(uint8_t *out, const uint8_t *y, const uint8_t *u, const uint8_t *v,
                             Size width) {
    for (Size next = 0; next < width; next += 16) {
        Size x = next + 16 <= width ? next : width - 16; /* the last piece may overlap */
        __m256i luma = plus(ALL(0), widened(_mm_loadu_si128((const void *)(y + x)), 16), LUMA);
        __m256i cb = chroma(u + x / 2), cr = chroma(v + x / 2);
        __m256i red = all_clipped(plus(luma, cr, V_RED));
        __m256i green = all_clipped(plus(plus(luma, cb, U_GREEN), cr, V_GREEN));
        __m256i blue = all_clipped(plus(luma, cb, U_BLUE));
        __m256i grey = _mm256_packs_epi32(
            weighed(_mm256_unpacklo_epi16(red, green), _mm256_unpacklo_epi16(blue, ALL(1))),
            weighed(_mm256_unpackhi_epi16(red, green), _mm256_unpackhi_epi16(blue, ALL(1))));
        __m128i low = _mm256_castsi256_si128(grey), high = _mm256_extracti128_si256(grey, 1);
        _mm_storeu_si128((void *)(out + x), _mm_packus_epi16(low, high));
    }
}
#else
#define HAS_420 0
#define grey_of_420(...) (void)0
#endif

VECTORISED static void grey_all(const Py_buffer *out, const uint8_t *const planes[3],
                                const Size steps[3], int is_halved) {
    for (Size row = 0, width = out->shape[1]; row < out->shape[0]; row++) {
        uint8_t *line = (uint8_t *)out->buf + row * width;
        const uint8_t *y = planes[0] + row * steps[0];
        const uint8_t *u = planes[1] + (row >> is_halved) * steps[1];
        const uint8_t *v = planes[2] + (row >> is_halved) * steps[2];
        if (!is_halved) grey_of_444(line, y, u, v, width);
        else if (HAS_420) grey_of_420(line, y, u, v, width);
        else memset(line, 0, width); /* so the caller's comparison fails */
    }
}

static int covers(const Py_buffer *plane, Size step, Size height, Size width) {
    return width <= step && height <= plane->len / step;
}

static PyObject *grey_from_yuv(PyObject *self, PyObject *arguments) {
    ARRAY(out);
    ARRAY(y);
    ARRAY(u);
    ARRAY(v);
    PyObject *to;
    Size steps[3];
    int is_halved;
    if (!PyArg_ParseTuple(arguments, "Oy*ny*ny*np", &to, &y, steps, &u, steps + 1, &v, steps + 2,
                          &is_halved) ||
        !get(to, &out, WRITE, 2, "B"))
        return NULL;
    Size height = out.shape[0], width = out.shape[1];
    if (!require(width >= 16 && !((height | width) & is_halved) &&
                     covers(&y, steps[0], height, width) &&
                     covers(&u, steps[1], height >> is_halved, width >> is_halved) &&
                     covers(&v, steps[2], height >> is_halved, width >> is_halved),
                 "the shapes differ"))
        return NULL;
    const uint8_t *planes[3] = {y.buf, u.buf, v.buf};
    Py_BEGIN_ALLOW_THREADS
    grey_all(&out, planes, steps, is_halved);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

/* window_frames */

VECTORISED static void window_all(float *restrict out, Size count, Size size, const float *signal,
                                  Size hop, const float *window, Size length) {
    for (; count; count--, out += size, signal += hop)
        for (Size at = 0; at < length; at++) out[at] = signal[at] * window[at];
}

static PyObject *window_frames(PyObject *self, PyObject *arguments) {
    ARRAY(out);
    ARRAY(signal);
    ARRAY(window);
    PyObject *to, *from, *weights;
    Size hop;
    if (!PyArg_ParseTuple(arguments, "OOnO", &to, &from, &hop, &weights) ||
        !get(to, &out, WRITE, 2, "f") || !get(from, &signal, READ, 1, "f") ||
        !get(weights, &window, READ, 1, "f"))
        return NULL;
    Size count = out.shape[0], length = window.shape[0], spare = signal.shape[0] - length;
    if (!require(length <= out.shape[1] && hop > 0 && spare >= 0 && count - 1 <= spare / hop,
                 "the shapes differ"))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    window_all(out.buf, count, out.shape[1], signal.buf, hop, window.buf, length);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

/* sum_bands */

#define RUN 8
typedef float Run __attribute__((vector_size(RUN * sizeof(float)), aligned(4), may_alias));
typedef float HalfRun __attribute__((vector_size(RUN * sizeof(float) / 2), aligned(4), may_alias));

/* `spectrum` has room for `used` bins, and RUN zeros behind them. */
VECTORISED static void sum_all(const Py_buffer *out, const Py_buffer *parts, int power,
                               const Run *weights, const int64_t *firsts, const int64_t *ends,
                               float *restrict spectrum, Size used) {
    Size bands = out->shape[0], band_step = out->strides[0] / (Size)sizeof(float);
    for (Size frame = 0; frame < parts->shape[0]; frame++) {
        const float *bins = (float *)parts->buf + frame * parts->shape[1];
        for (Size n = 0; n < used; n++)
            spectrum[n] = bins[2 * n] * bins[2 * n] + bins[2 * n + 1] * bins[2 * n + 1];
        if (power == 1)
            for (Size n = 0; n < used; n++) spectrum[n] = sqrtf(spectrum[n]);
        float *sums = (float *)((char *)out->buf + frame * out->strides[1]);
        for (Size band = 0, run = 0; band < bands; band++) {
            Run sum = {0};
            for (; run < ends[band]; run++) sum += weights[run] * *(Run *)(spectrum + firsts[run]);
            HalfRun half = ((HalfRun *)&sum)[0] + ((HalfRun *)&sum)[1];
            sums[band * band_step] = (half[0] + half[2]) + (half[1] + half[3]);
        }
    }
}

static PyObject *sum_bands(PyObject *self, PyObject *arguments) {
    ARRAY(out);
    ARRAY(parts);
    ARRAY(weights);
    ARRAY(firsts);
    ARRAY(ends);
    PyObject *arrays[5];
    int power;
    if (!PyArg_ParseTuple(arguments, "OOiOOO", arrays, arrays + 1, &power, arrays + 2, arrays + 3,
                          arrays + 4) ||
        !get(arrays[0], &out, PyBUF_STRIDES | PyBUF_WRITABLE, 2, "f") ||
        !get(arrays[1], &parts, READ, 2, "f") || !get(arrays[2], &weights, READ, 2, "f") ||
        !get(arrays[3], &firsts, READ, 1, "lq") || !get(arrays[4], &ends, READ, 1, "lq") ||
        !require(out.shape[1] == parts.shape[0] && weights.shape[1] == RUN &&
                     firsts.len == 8 * weights.shape[0] && ends.len == 8 * out.shape[0],
                 "the shapes differ"))
        return NULL;
    const int64_t *first = firsts.buf, *end = ends.buf;
    Size bins = parts.shape[1] / 2, used = 0;
    int fits = 1;
    for (Size run = 0; run < weights.shape[0] && (fits = 0 <= first[run] && first[run] < bins); run++)
        used = Py_MAX(used, Py_MIN(first[run] + RUN, bins));
    for (Size band = 0; band < out.shape[0]; band++) fits &= end[band] <= weights.shape[0];
    if (!require(fits, "a position is out of range")) return NULL;
    float *spectrum = calloc(used + RUN, sizeof(float));
    if (!spectrum) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    sum_all(&out, &parts, power, weights.buf, first, end, spectrum, used);
    Py_END_ALLOW_THREADS
    free(spectrum);
    Py_RETURN_NONE;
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

static PyObject *expand_columns(PyObject *self, PyObject *arguments) {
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

static PyMethodDef functions[] = {
    {"seed_words", seed_words, METH_O},
    {"crop_frames", crop_frames, METH_VARARGS},
    {"normalize_rows", normalize_rows, METH_O},
    {"scaled_log", scaled_log, METH_VARARGS},
    {"scale_samples", scale_samples, METH_VARARGS},
    {"read_rows", read_rows, METH_VARARGS},
    {"grey_from_yuv", grey_from_yuv, METH_VARARGS},
    {"window_frames", window_frames, METH_VARARGS},
    {"sum_bands", sum_bands, METH_VARARGS},
    {"expand_columns", expand_columns, METH_VARARGS},
    {NULL},
};

PyMODINIT_FUNC PyInit_native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native", NULL, -1, functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddStringConstant(module, "DESCRIPTION", INSTRUCTIONS)) Py_CLEAR(module);
    return module;
}
