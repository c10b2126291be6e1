/* Output through the debugger, or through QEMU. */
void board_print(const char *text);
void board_print_number(int number);
