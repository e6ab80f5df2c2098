/* Fresh processes and a temporary cache, for testing what the runtime does once per process. The parent must leave the
 * JIT and the GPU alone, since a child inherits its state. */
#ifndef NF_TESTS_CUDA_CHILD_H
#define NF_TESTS_CUDA_CHILD_H

#include "support/testing.h"

#include <glob.h>
#include <sys/types.h>

/* What a child did. Its log is counted for it. */
typedef struct {
    nfi_error error;
    int compiled, loaded, warnings;
    bool opened_nvrtc;
    uint64_t result;
} child_report;

typedef void (*child_work)(const void *argument, child_report *report);

typedef struct {
    pid_t id;
    child_report *report;
} child;

child start_child(child_work work, const void *argument);

/* Fails the test unless the child exits normally. */
child_report finish_child(child process);
child_report run_child(child_work work, const void *argument);

/* Fails the test if the child met an error, or did not compile and warn this many times. */
void assert_child(child_report report, int compiled, int warnings);

/* A test that runs in an empty temporary folder, with NF_CACHE_DIR set to "cache" inside it. */
#define CACHE_TEST(function) cmocka_unit_test_setup_teardown(function, enter_empty_folder, remove_folder)
int enter_empty_folder(void **state);
int remove_folder(void **state);

size_t count_files(const char *pattern);

#endif
