/* The module `native`. */
#include "kernels.h"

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

static PyMethodDef functions[] = {
    {"seed_words", seed_words, METH_O},
    {"crop_frames", crop_frames, METH_VARARGS},
    {"normalize_rows", normalize_rows, METH_O},
    {"scaled_log", scaled_log, METH_VARARGS},
    {"scale_samples", scale_samples, METH_VARARGS},
    {"read_rows", read_rows, METH_VARARGS},
    {"seems_cached", seems_cached, METH_VARARGS},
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
