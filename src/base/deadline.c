#include "base/deadline.h"

#include "base/clock.h"

#include <sched.h>

/* MPI moves data only while it is polled, so a transfer of usual length must not meet a sleep. */
static const double BUSY_SECONDS = 0.05;
static const struct timespec NAP = {.tv_nsec = 100000};

static double now(void) {
    return 1e-9 * (double)nfi_clock_ns();
}

nfi_deadline nfi_deadline_in(double seconds) {
    const double began = now();
    return (nfi_deadline){began, began + seconds};
}

bool nfi_deadline_passed(const nfi_deadline *deadline) {
    return now() >= deadline->ends;
}

struct timespec nfi_deadline_time(const nfi_deadline *deadline) {
    const time_t whole = (time_t)deadline->ends;
    return (struct timespec){whole, (long)(1e9 * (deadline->ends - (double)whole))};
}

bool nfi_deadline_pause(const nfi_deadline *deadline) {
    const double time = now();
    if (time >= deadline->ends)
        return false;
    if (time < deadline->began + BUSY_SECONDS)
        sched_yield();
    else
        nanosleep(&NAP, NULL);
    return true;
}

bool nfi_deadline_join(const nfi_deadline *deadline, pthread_t thread) {
    while (pthread_tryjoin_np(thread, NULL) != 0) {
        if (nfi_deadline_passed(deadline)) {
            pthread_detach(thread);
            return false;
        }
        nanosleep(&NAP, NULL);
    }
    return true;
}
