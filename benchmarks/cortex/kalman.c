#include "constants.h"

static void product(int rows, int inner, int columns, const float *a, const float *b, float *c) {
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < columns; j++) {
            float sum = 0;
            for (int k = 0; k < inner; k++) sum += a[i * inner + k] * b[k * columns + j];
            c[i * columns + j] = sum;
        }
}

static void swap(float *a, float *b, int count) {
    for (int i = 0; i < count; i++) {
        float kept = a[i];
        a[i] = b[i], b[i] = kept;
    }
}

/* Elimination with partial pivoting. It leaves the solution in `b`. */
static void solve(float a[3][3], float b[3][6]) {
    for (int k = 0; k < 3; k++) {
        int best = k;
        for (int i = k + 1; i < 3; i++)
            if (__builtin_fabsf(a[i][k]) > __builtin_fabsf(a[best][k])) best = i;
        swap(a[k], a[best], 3), swap(b[k], b[best], 6);
        for (int i = k + 1; i < 3; i++) {
            float factor = a[i][k] / a[k][k];
            for (int j = k; j < 3; j++) a[i][j] -= factor * a[k][j];
            for (int j = 0; j < 6; j++) b[i][j] -= factor * b[k][j];
        }
    }
    for (int k = 2; k >= 0; k--)
        for (int j = 0; j < 6; j++) {
            for (int i = k + 1; i < 3; i++) b[k][j] -= a[k][i] * b[i][j];
            b[k][j] /= a[k][k];
        }
}

void step(const float *z, float *y) {
    static float mean[6], spread[36] = {1, [7] = 1, [14] = 1, [21] = 1, [28] = 1, [35] = 1};
    float ahead[6], half[36], seen[18], s[3][3], gain[3][6], expected[3];
    product(6, 6, 1, f, mean, ahead);
    product(6, 6, 6, f, spread, half), product(6, 6, 6, half, f_t, spread);
    for (int i = 0; i < 36; i++) spread[i] += q[i];
    product(3, 6, 6, h, spread, seen), product(3, 6, 3, seen, h_t, s[0]);
    for (int i = 0; i < 3; i++) {
        for (int j = 0; j < 3; j++) s[i][j] += r[3 * i + j];
        for (int j = 0; j < 6; j++) gain[i][j] = seen[6 * i + j];
    }
    solve(s, gain), product(3, 6, 1, h, ahead, expected);
    for (int i = 0; i < 6; i++) {
        for (int k = 0; k < 3; k++) {
            ahead[i] += gain[k][i] * (z[k] - expected[k]);
            for (int j = 0; j < 6; j++) spread[6 * i + j] -= gain[k][i] * seen[6 * k + j];
        }
        y[i] = mean[i] = ahead[i];
    }
}
