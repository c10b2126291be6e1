/* `name_t` is the transpose of `name`, so that each sum reads a row. */
#include "constants.h"

static void layer(int inputs, int outputs, const float *w, const float *b, const float *x, float *y) {
    for (int j = 0; j < outputs; j++) {
        float sum = b[j];
        for (int i = 0; i < inputs; i++) sum += w[j * inputs + i] * x[i];
        y[j] = sum;
    }
}

static void rectify(float *x) {
    for (int i = 0; i < 64; i++) x[i] = x[i] > 0 ? x[i] : 0;
}

void step(const float *x, float *y) {
    float first[64], second[64];
    layer(32, 64, w1_t, b1, x, first), rectify(first);
    layer(64, 64, w2_t, b2, first, second), rectify(second);
    layer(64, 8, w3_t, b3, second, y);
}
