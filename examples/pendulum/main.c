/* Balances a simulated pendulum with the trained policy, and reports its angle each second. */
#include "board.h"
#include "libplant.h"
#include "libpolicy.h"

int main(void) {
    float state[2] = {0.8f, 0.0f}, torque;
    for (int step = 0; step <= 80; step++) {
        if (step % 20 == 0) {
            board_print_number((int)(1000 * state[0]));
            board_print(" mrad\n");
        }
        if (policy_call(NULL, state, &torque) != POLICY_OK) return 1;
        if (plant_call(NULL, state, torque) != PLANT_OK) return 1;
    }
    return 0;
}
