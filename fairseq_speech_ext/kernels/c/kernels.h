/* What all kernels share. They are the functions of reference.py, `grey_from_yuv` and
 * `seems_cached`.
 *
 * Each checks the types and shapes of its arrays, and then works without the GIL. Most loops are
 * plain C that the compiler vectorises. setup.py forbids fused multiply-adds, so every choice of
 * instructions gives the same bits.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <setjmp.h>
#include <stdint.h>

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
#define AHEAD 4096 /* bytes */

typedef Py_ssize_t Size;

/* Arguments */

static inline void release(Py_buffer *view) { PyBuffer_Release(view); }
#define ARRAY(name) __attribute__((cleanup(release))) Py_buffer name = {0}
enum { READ = PyBUF_C_CONTIGUOUS, WRITE = READ | PyBUF_WRITABLE };

static inline int require(int holds, const char *problem) {
    if (!holds) PyErr_SetString(PyExc_ValueError, problem);
    return holds;
}

static inline int has_type(const Py_buffer *view, const char *codes) {
    return strlen(view->format) == 1 && strchr(codes, view->format[0]);
}

/* `codes` are those of the module `struct`. NumPy marks unaligned arrays, so they fail here. */
static inline int get(PyObject *array, Py_buffer *view, int flags, int axes, const char *codes) {
    return PyObject_GetBuffer(array, view, flags | PyBUF_FORMAT) == 0 &&
           require(view->ndim == axes && has_type(view, codes), "an array of the wrong kind");
}

/* A batch is larger than the caches, so it pays to ask early for the memory to be written. */
INLINE void write_soon(const void *place, Size bytes_ahead) {
    __builtin_prefetch((const void *)((uintptr_t)place + bytes_ahead), 1);
}

/* A mapped file's pages lie apart, and the processor itself looks no further than a page. */
INLINE void read_soon(const void *place, Size bytes_ahead) {
    __builtin_prefetch((const void *)((uintptr_t)place + bytes_ahead), 0);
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

/* Mapped files */

void start_guard(sigjmp_buf *place), end_guard(void); /* with the GIL */
#define PROBES 6
int are_cached(int file, const int64_t positions[PROBES]);

/* Runs a statement without the GIL. Is false if that met a page which a mapped file has lost. */
#define GUARDED(...)                                            \
    ({                                                          \
        sigjmp_buf place;                                       \
        volatile int has_ended = 0;                             \
        start_guard(&place);                                    \
        PyThreadState *volatile thread = PyEval_SaveThread();   \
        if (!sigsetjmp(place, 0)) __VA_ARGS__, has_ended = 1;   \
        PyEval_RestoreThread(thread);                           \
        end_guard();                                            \
        has_ended;                                              \
    })

typedef PyObject *Kernel(PyObject *self, PyObject *arguments);
Kernel normalize_rows, scale_samples, scaled_log, sum_bands, window_frames; /* audio.c */
Kernel expand_columns, read_rows;                                           /* files.c */
Kernel seems_cached;                                                        /* mapping.c */
Kernel crop_frames, grey_from_yuv;                                          /* video.c */
