/* NF_PROFILE: one profile of every context in the process, written at exit. */
#include "base/log.h"
#include "profile/record.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_once_t started = PTHREAD_ONCE_INIT;
static nf_profile *profile;
static FILE *file;
static nf_profile_format format;
static pid_t owner;

static void write_at_exit(void) {
    static atomic_flag written = ATOMIC_FLAG_INIT;
    if (getpid() != owner || atomic_flag_test_and_set(&written))
        return;
    const bool whole = nfi_profile_write(profile, format, file);
    if (fclose(file) != 0 || !whole)
        nfi_log(NF_LOG_WARN, "the file that NF_PROFILE names is incomplete: %s", strerror(errno));
}

/* Or the child of a fork could inherit them held. */
static void lock_profile(void) {
    pthread_mutex_lock(&profile->tracks_lock);
    pthread_mutex_lock(&profile->lock);
}

static void unlock_profile(void) {
    pthread_mutex_unlock(&profile->lock);
    pthread_mutex_unlock(&profile->tracks_lock);
}

/* "%p" stands for the process id, so that the ranks of one job write a file each. */
static bool expand(const char *pattern, char path[PATH_MAX]) {
    const char *mark = strstr(pattern, "%p");
    if (!mark)
        return snprintf(path, PATH_MAX, "%s", pattern) < PATH_MAX;
    return snprintf(path, PATH_MAX, "%.*s%d%s", (int)(mark - pattern), pattern, (int)owner, mark + 2) < PATH_MAX;
}

/* The file is opened now, while a relative path means what the user meant, and a bad one has cost no run yet. */
static void start(void) {
    const char *pattern = secure_getenv("NF_PROFILE");
    if (!pattern || !*pattern)
        return;
    owner = getpid();
    const char *extension = strrchr(pattern, '.');
    format = extension && strcmp(extension, ".json") == 0 ? NF_PROFILE_TRACE : NF_PROFILE_TABLE;
    char path[PATH_MAX];
    errno = ENAMETOOLONG;
    file = expand(pattern, path) ? fopen(path, "we") : NULL;
    profile = file ? nfi_profile_new() : NULL;
    if (profile)
        (void)pthread_atfork(lock_profile, unlock_profile, unlock_profile);
    else
        nfi_log(NF_LOG_WARN, "nothing is profiled, as NF_PROFILE's \"%s\" cannot be written: %s", path,
                strerror(errno));
}

/* Handlers run newest first, and ours must read its events before a GPU's runtime shuts down. */
static void write_before_shutdown(const nfi_backend *backend) {
    static atomic_flag registered[2] = {ATOMIC_FLAG_INIT, ATOMIC_FLAG_INIT};
    if (!atomic_flag_test_and_set(&registered[backend != &nfi_cpu_backend]) && atexit(write_at_exit) != 0)
        nfi_log(NF_LOG_WARN, "NF_PROFILE's file may not be written: out of host memory");
}

nfi_track *nfi_default_track(nfi_queue *queue) {
    pthread_once(&started, start);
    if (!profile)
        return nfi_nvtx_attached() ? nfi_track_new(queue, NULL) : NULL;
    write_before_shutdown(queue->device->backend);
    nfi_track *track = nfi_track_new(queue, profile);
    if (!track)
        nfi_log(NF_LOG_WARN, "a context on %s is left out of NF_PROFILE: out of host memory", queue->device->id);
    return track;
}
