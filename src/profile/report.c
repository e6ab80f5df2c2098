/* A profile as a table, and as a trace in Chrome's format. */
#include "base/json_text.h"
#include "profile/record.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char *const kind_names[NFI_SPAN_KINDS] = {
    [NFI_SPAN_OP] = "op",     [NFI_SPAN_GRAPH] = "graph", [NFI_SPAN_COPY] = "copy",   [NFI_SPAN_FALLBACK] = "fallback",
    [NFI_SPAN_WAIT] = "wait", [NFI_SPAN_JIT] = "jit",     [NFI_SPAN_RANGE] = "range",
};

typedef struct {
    char text[32];
} number;

/* Not %f, whose decimal point is the locale's. */
static number thousandths(int64_t value) {
    number result;
    value = value < 0 ? 0 : value;
    snprintf(result.text, sizeof result.text, "%" PRId64 ".%03d", value / 1000, (int)(value % 1000));
    return result;
}

#define MICROSECONDS(time) thousandths(time).text
#define MILLISECONDS(time) thousandths((time) / 1000).text
#define MEBIBYTES(bytes) thousandths((int64_t)((double)(bytes) / (1 << 20) * 1000)).text

static int by_kind_then_time(const void *first, const void *second) {
    const nfi_row *a = *(const nfi_row *const *)first, *b = *(const nfi_row *const *)second;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    return a->time != b->time ? (a->time < b->time) - (a->time > b->time) : strcmp(a->name, b->name);
}

/* Ends with NULL, and is the caller's to free. */
static const nfi_row **sorted_rows(const nf_profile *profile) {
    const nfi_row **rows = calloc(profile->row_count + 1, sizeof(nfi_row *));
    if (!rows)
        return NULL;
    size_t count = 0;
    for (int i = 0; i < NFI_ROW_BUCKETS; i++)
        for (const nfi_row *row = profile->buckets[i]; row; row = row->next)
            if (row->calls > 0)
                rows[count++] = row;
    qsort(rows, count, sizeof(nfi_row *), by_kind_then_time);
    return rows;
}

/* Is true for a device's first lane, and then gives the peak over all its lanes. */
static bool device_peak(const nf_profile *profile, size_t lane, uint64_t *peak) {
    *peak = 0;
    for (size_t i = 0; i < profile->lane_count; i++) {
        if (profile->lanes[i].device != profile->lanes[lane].device)
            continue;
        if (i < lane)
            return false;
        if (profile->lanes[i].peak > *peak)
            *peak = profile->lanes[i].peak;
    }
    return true;
}

/* A user's name must not break a line, or steer a terminal. */
static void write_printable(FILE *out, const char *text) {
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        fputc(*at < ' ' || *at == 0x7f ? '?' : *at, out);
}

static void write_table_row(FILE *out, const nfi_row *row) {
    fprintf(out, "%-8s %-12s %9" PRId64 " %12s %12s %12s %12s  ", kind_names[row->kind], row->device->id, row->calls,
            MILLISECONDS(row->time), MICROSECONDS(row->time / row->calls), MILLISECONDS(row->host_time),
            row->bytes ? MEBIBYTES(row->bytes) : "-");
    write_printable(out, row->name);
    fprintf(out, "%s%s\n", *row->detail ? ": " : "", row->detail);
}

static void write_table(FILE *out, const nf_profile *profile, const nfi_row **rows) {
    fprintf(out, "%-8s %-12s %9s %12s %12s %12s %12s  %s\n", "kind", "device", "calls", "time ms", "each us", "host ms",
            "MiB", "name: kernels");
    int64_t totals[NFI_SPAN_KINDS] = {0}, calls[NFI_SPAN_KINDS] = {0};
    for (; *rows; rows++) {
        write_table_row(out, *rows);
        totals[(*rows)->kind] += (*rows)->time;
        calls[(*rows)->kind] += (*rows)->calls;
    }
    fputc('\n', out);
    for (int kind = 0; kind < NFI_SPAN_RANGE; kind++)
        fprintf(out, "%-8s %-12s %9" PRId64 " %12s\n", kind_names[kind], "all", calls[kind],
                MILLISECONDS(totals[kind]));
    fputc('\n', out);
    uint64_t peak = 0;
    for (size_t i = 0; i < profile->lane_count; i++)
        if (device_peak(profile, i, &peak))
            fprintf(out, "peak memory on %s (%s): %s MiB\n", profile->lanes[i].device->id,
                    profile->lanes[i].device->name, MEBIBYTES(peak));
    if (profile->lost)
        fprintf(out, "%" PRId64 " spans could not be timed, and are missing\n", profile->lost);
}

/* Each lane is a process with two threads. */
enum { HOST_THREAD = 1, DEVICE_THREAD };

static void write_lane_names(FILE *out, const nf_profile *profile) {
    for (size_t i = 0; i < profile->lane_count; i++) {
        const char *device = profile->lanes[i].device->id;
        fprintf(out, "%s\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%zu,\"args\":{\"name\":\"context on %s\"}}",
                i ? "," : "", i + 1, device);
        for (int thread = HOST_THREAD; thread <= DEVICE_THREAD; thread++)
            fprintf(out, ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%zu,\"tid\":%d,\"args\":{\"name\":\"%s\"}}",
                    i + 1, thread, thread == HOST_THREAD ? "host" : device);
    }
}

static void write_slice(FILE *out, const nfi_span *span, int thread, int64_t start, int64_t time) {
    fprintf(out, ",\n{\"ph\":\"X\",\"cat\":\"%s\",\"pid\":%d,\"tid\":%d,\"ts\":%s,\"dur\":%s,\"name\":",
            kind_names[span->row->kind], span->lane + 1, thread, MICROSECONDS(start), MICROSECONDS(time));
    nfi_write_json_string(out, span->row->name);
    fprintf(out, ",\"args\":{\"bytes\":%" PRIu64 ",\"kernels\":", span->bytes);
    nfi_write_json_string(out, span->row->detail);
    fputs("}}", out);
}

static void write_spans(FILE *out, const nf_profile *profile) {
    const nfi_span *counted = NULL;
    for (size_t i = 0; i < profile->span_count; i++) {
        const nfi_span *span = &profile->spans[i];
        write_slice(out, span, HOST_THREAD, span->host_start - profile->origin, span->host_time);
        if (span->on_device && span->row->device->backend != &nfi_cpu_backend)
            write_slice(out, span, DEVICE_THREAD, span->start - profile->origin, span->time);
        if (!span->in_use || (counted && counted->lane == span->lane && counted->in_use == span->in_use))
            continue;
        fprintf(out, ",\n{\"ph\":\"C\",\"name\":\"memory\",\"pid\":%d,\"ts\":%s,\"args\":{\"bytes\":%" PRIu64 "}}",
                span->lane + 1, MICROSECONDS(span->host_start - profile->origin), span->in_use);
        counted = span;
    }
}

static void write_summary_row(FILE *out, const nfi_row *row) {
    fprintf(out, "\n{\"kind\":\"%s\",\"device\":\"%s\",\"name\":", kind_names[row->kind], row->device->id);
    nfi_write_json_string(out, row->name);
    fputs(",\"kernels\":", out);
    nfi_write_json_string(out, row->detail);
    fprintf(out, ",\"calls\":%" PRId64 ",\"time_us\":%s,\"host_us\":%s,\"bytes\":%" PRIu64 "}", row->calls,
            MICROSECONDS(row->time), MICROSECONDS(row->host_time), row->bytes);
}

static void write_trace(FILE *out, const nf_profile *profile, const nfi_row **rows) {
    fputs("{\"traceEvents\":[", out);
    write_lane_names(out, profile);
    write_spans(out, profile);
    fputs("],\n\"summary\":[", out);
    for (size_t i = 0; rows[i]; i++) {
        fputs(i ? "," : "", out);
        write_summary_row(out, rows[i]);
    }
    fputs("],\n\"peak_bytes\":{", out);
    uint64_t peak = 0;
    for (size_t i = 0; i < profile->lane_count; i++)
        if (device_peak(profile, i, &peak))
            fprintf(out, "%s\"%s\":%" PRIu64, i ? "," : "", profile->lanes[i].device->id, peak);
    fprintf(out, "},\n\"untraced\":%" PRId64 ",\"lost\":%" PRId64 "}\n", profile->untraced, profile->lost);
}

bool nfi_profile_write(nf_profile *profile, nf_profile_format format, FILE *out) {
    nfi_profile_collect(profile);
    pthread_mutex_lock(&profile->lock);
    const nfi_row **rows = sorted_rows(profile);
    const bool sorted = rows != NULL;
    if (sorted)
        (format == NF_PROFILE_TRACE ? write_trace : write_table)(out, profile, rows);
    pthread_mutex_unlock(&profile->lock);
    free(rows);
    return sorted && !ferror(out);
}
