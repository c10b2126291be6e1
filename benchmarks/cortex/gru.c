#include "constants.h"

float expf(float);

static float dot(int count, const float *a, const float *b) {
    float sum = 0;
    for (int i = 0; i < count; i++) sum += a[i] * b[i];
    return sum;
}

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }

void step(const float *x, float *y) {
    static float hidden[32];
    float given[96], held[96];
    for (int j = 0; j < 96; j++)
        given[j] = b[j] + dot(16, w_t + 16 * j, x), held[j] = dot(32, u_t + 32 * j, hidden);
    for (int j = 0; j < 32; j++) {
        float reset = sigmoid(given[j] + held[j]), update = sigmoid(given[32 + j] + held[32 + j]);
        float candidate = 2 * sigmoid(2 * (given[64 + j] + reset * held[64 + j])) - 1;
        y[j] = hidden[j] = update * hidden[j] + (1 - update) * candidate;
    }
}
