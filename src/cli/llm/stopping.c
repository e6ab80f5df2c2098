#include "cli/llm/stopping.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

enum { ECHO_MILLISECONDS = 250 };

static volatile sig_atomic_t stop_signal;

bool nfi_cli_signal_is_echo(void) {
    static _Atomic int64_t first;
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    const int64_t now = (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
    int64_t then = 0;
    return !atomic_compare_exchange_strong(&first, &then, now) && now - then < ECHO_MILLISECONDS;
}

static void note_signal(int number) {
    if (!nfi_cli_signal_is_echo() && stop_signal == number) {
        signal(number, SIG_DFL);
        raise(number);
    }
    stop_signal = number;
}

void nfi_cli_note_stop_signals(void) {
    const struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

int nfi_cli_stop_signal(void) {
    return stop_signal;
}
