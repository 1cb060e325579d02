/* Samples, spectra and their features. */
#include "kernels.h"

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

/* scale_samples */

VECTORISED static void scale_all(float *restrict out, const int16_t *restrict samples, Size count,
                                 float factor) {
    FILL(out, count, samples[at] * factor);
}

PyObject *scale_samples(PyObject *self, PyObject *arguments) {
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

/* window_frames */

VECTORISED static void window_all(float *restrict out, Size count, Size size, const float *signal,
                                  Size hop, const float *window, Size length) {
    for (; count; count--, out += size, signal += hop)
        for (Size at = 0; at < length; at++) out[at] = signal[at] * window[at];
}

PyObject *window_frames(PyObject *self, PyObject *arguments) {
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

PyObject *sum_bands(PyObject *self, PyObject *arguments) {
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

PyObject *scaled_log(PyObject *self, PyObject *arguments) {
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

PyObject *normalize_rows(PyObject *self, PyObject *array) {
    ARRAY(rows);
    if (!get(array, &rows, WRITE, 2, "f")) return NULL;
    Py_BEGIN_ALLOW_THREADS
    normalize_all(rows.buf, rows.shape[0], rows.shape[1]);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}
