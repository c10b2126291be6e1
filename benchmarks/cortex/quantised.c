/* Four products at a time, with the DSP instructions. */
#include <arm_acle.h>

#include "constants.h"

static uint32_t word(const int8_t *bytes) {
    uint32_t found;
    __builtin_memcpy(&found, bytes, 4);
    return found;
}

static void layer(int inputs, int outputs, const int8_t *w, const int8_t *x, int8_t *y) {
    for (int j = 0; j < outputs; j++) {
        int32_t sum = 0;
        for (int i = 0; i < inputs; i += 4) {
            uint32_t a = word(w + j * inputs + i), b = word(x + i);
            sum = __smlad(__sxtb16(a), __sxtb16(b), sum);
            sum = __smlad(__sxtb16(__ror(a, 8)), __sxtb16(__ror(b, 8)), sum);
        }
        y[j] = __usat(sum >> 8, 7);
    }
}

void step(const int8_t *x, int8_t *y) {
    int8_t first[64], second[64];
    layer(32, 64, w1_t, x, first), layer(64, 64, w2_t, first, second), layer(64, 8, w3_t, second, y);
}
