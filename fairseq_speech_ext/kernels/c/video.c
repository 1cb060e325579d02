/* Grey frames. */
#include "kernels.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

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
        read_soon(line, AHEAD), read_soon(line, AHEAD + 64);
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

PyObject *crop_frames(PyObject *self, PyObject *arguments) {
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
    int is_whole = GUARDED(crop_all(&out, &frames, top * width + left, mirror, square, mean, std));
    free(square);
    if (!is_whole) return PyErr_Format(PyExc_EOFError, "a mapped file has lost these frames");
    Py_RETURN_NONE;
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

PyObject *grey_from_yuv(PyObject *self, PyObject *arguments) {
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
