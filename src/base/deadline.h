/* Waiting with a limit. */
#ifndef NFI_BASE_DEADLINE_H
#define NFI_BASE_DEADLINE_H

#include <pthread.h>
#include <stdbool.h>
#include <time.h>

/* In seconds of CLOCK_MONOTONIC. */
typedef struct {
    double began, ends;
} nfi_deadline;

nfi_deadline nfi_deadline_in(double seconds);
bool nfi_deadline_passed(const nfi_deadline *deadline);
struct timespec nfi_deadline_time(const nfi_deadline *deadline);

/* The pause between two polls: at first it only yields, and later it sleeps. False once the deadline has passed. */
bool nfi_deadline_pause(const nfi_deadline *deadline);

/* Joins the thread, or at the deadline detaches it and returns false. */
bool nfi_deadline_join(const nfi_deadline *deadline, pthread_t thread);

#endif
