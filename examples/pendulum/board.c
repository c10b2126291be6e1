/* Starts a Cortex-M4, as on QEMU's `mps2-an386`. On a real board, use its maker's start-up code. */
#include "board.h"

#include <stdint.h>

extern uint32_t stack_top[], data_image[], data_start[], data_end[], bss_end[];
int main(void);

static void semihost(int operation, const void *argument) {
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void board_print(const char *text) { semihost(0x04, text); }

void board_print_number(int number) {
    char digit[] = {(char)('0' + (number < 0 ? -(number % 10) : number % 10)), 0};
    if (number / 10) board_print_number(number / 10);
    else if (number < 0) board_print("-");
    board_print(digit);
}

static void stop(int status) {
    uint32_t reason[] = {0x20026, (uint32_t)status};
    for (;;) semihost(0x20, reason);
}

static void fault(void) { stop(99); }

void reset(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* switches the floating-point unit on */
    __asm__ volatile("dsb\n isb");
    for (volatile uint32_t *word = data_start; word < bss_end; word++)
        *word = word < data_end ? data_image[word - data_start] : 0;
    stop(main());
}

__attribute__((section(".vectors"), used)) static void *const vectors[] = {
    stack_top, (void *)reset, (void *)fault, (void *)fault,
};
