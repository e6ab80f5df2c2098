#include "child.h"

#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static void count_message(nf_log_level level, const char *message, void *user) {
    child_report *report = user;
    report->warnings += level == NF_LOG_WARN;
    report->compiled += strstr(message, "; compiled in") != NULL;
    report->loaded += strstr(message, "; loaded from the cache") != NULL;
    report->opened_nvrtc |= strstr(message, "opened NVRTC") != NULL;
}

child start_child(child_work work, const void *argument) {
    child_report *report = mmap(NULL, sizeof *report, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(report != MAP_FAILED);
    fflush(NULL);
    const pid_t id = fork();
    assert_true(id >= 0);
    if (id == 0) {
        signal(SIGSEGV, SIG_DFL); /* CMocka's handler would go on to the next test, in the child */
        nf_set_log_callback(count_message, NF_LOG_INFO, report);
        work(argument, report);
        _exit(EXIT_SUCCESS);
    }
    return (child){id, report};
}

child_report finish_child(child process) {
    int status = -1;
    assert_int_equal(waitpid(process.id, &status, 0), process.id);
    assert_int_equal(status, 0);
    const child_report report = *process.report;
    munmap(process.report, sizeof report);
    return report;
}

child_report run_child(child_work work, const void *argument) {
    return finish_child(start_child(work, argument));
}

void assert_child(child_report report, int compiled, int warnings) {
    assert_string_equal(report.error.message, "");
    assert_int_equal(report.compiled, compiled);
    assert_int_equal(report.warnings, warnings);
}

int enter_empty_folder(void **state) {
    char *folder = NULL;
    if (asprintf(&folder, "%s/neuralforge-test-XXXXXX", P_tmpdir) < 0)
        return -1;
    *state = folder;
    return mkdtemp(folder) && chdir(folder) == 0 ? setenv("NF_CACHE_DIR", "cache", 1) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *position) {
    (void)status, (void)type, (void)position;
    return remove(path);
}

int remove_folder(void **state) {
    const int result = chdir("/") == 0 ? nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS) : -1;
    free(*state);
    return result;
}

size_t count_files(const char *pattern) {
    glob_t found = {0};
    const size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}
