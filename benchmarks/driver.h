/* Yardsticks taken straight from NVIDIA's driver, which is opened at run time. */
#ifndef BENCH_DRIVER_H
#define BENCH_DRIVER_H

#include <stdbool.h>
#include <stddef.h>

/* Creates the primary context of a device, and makes it current. */
bool driver_create_context(int ordinal);

/* The median milliseconds of a device-to-device copy over a few bursts, or NaN if the driver cannot tell. */
double driver_copy_ms(int ordinal, size_t bytes, int burst);

/* Loads a kernel that adds 16 floats, and leaves the device's context current. The second queues it `count` times. */
bool driver_load_add(int ordinal);
bool driver_launch_adds(void *stream, int count);

#endif
