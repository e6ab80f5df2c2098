#include "cli/commands.h"

#include <stdarg.h>
#include <stdio.h>

int nfi_cli_fail(int code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("neuralforge: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return code;
}

int nfi_cli_unknown_argument(const char *argument) {
    return nfi_cli_fail(NFI_EXIT_USAGE, "unknown argument \"%s\"", argument);
}
