/* Prints the instructions of one `step`, and then its last result in millionths. */
#include "board.h"
#include "constants.h"

#ifdef BUILT
#include "built.h"
#ifdef HAS_STATE
static built_state state;
#define step(x, y) built_call(0, &state, x, y)
#else
#define step(x, y) built_call(0, x, y)
#endif
#else
void step(const element *x, element *y);
#endif

enum { INSTRUCTIONS_A_TICK = 40 }; /* of QEMU's MPS2 board, with `-icount shift=0` */

int main(void) {
    static element result[RESULTS];
    volatile uint32_t *timer = (uint32_t *)0xE000E010;
#ifdef HAS_STATE
    built_init(&state);
#endif
    timer[1] = 0xFFFFFF, timer[2] = 0, timer[0] = 5;
    while (!timer[2]) continue;
    uint32_t start = timer[2];
    for (int call = 0; call < CALLS; call++) step(input, result);
    board_print_number((start - timer[2]) * INSTRUCTIONS_A_TICK / CALLS);
    for (int n = 0; n < RESULTS; n++) board_print(" "), board_print_number(result[n] * 1e6f);
    return 0;
}
