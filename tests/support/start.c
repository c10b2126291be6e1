/* Starts `run` without a C library, and lets it write bytes. */
#include <stddef.h>

int run(void);

#if defined(__wasm__)

__attribute__((import_module("test"), import_name("write"))) void write(const char *, size_t);
__attribute__((export_name("start"))) int start(void) { return run(); }
void output(const char *bytes, size_t length) { write(bytes, length); }

#elif defined(ON_A_BOARD) /* after the start-up code of the pendulum example */

int main(void) { return run(); }

void output(const char *bytes, size_t length) {
    for (size_t n = 0; n < length; n++) {
        register long r0 __asm__("r0") = 3; /* semihosting's SYS_WRITEC */
        register const char *r1 __asm__("r1") = bytes + n;
        __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    }
}

#else /* as a process of Linux, which QEMU's user mode plays */

#if defined(__riscv)
enum { WRITE = 64, EXIT = 93 };
__attribute__((naked)) static void system_call(long a, long b, long c, long number) {
    __asm__("mv a7, a3\n ecall\n ret");
}
#else
enum { WRITE = 4, EXIT = 1 };
__attribute__((naked)) static void system_call(long a, long b, long c, long number) {
    __asm__("push {r7, lr}\n mov r7, r3\n svc 0\n pop {r7, pc}");
}

/* What a build for Linux would call if it had no hooks. */
#define UNREACHED(name) void name(void) { __builtin_trap(); }
UNREACHED(malloc) UNREACHED(free) UNREACHED(madvise)
UNREACHED(putchar) UNREACHED(fflush) UNREACHED(write)
#endif

void output(const char *bytes, size_t length) { system_call(1, (long)bytes, length, WRITE); }
void _start(void) { system_call(run(), 0, 0, EXIT); }

#endif
