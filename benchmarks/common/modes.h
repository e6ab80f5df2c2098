/* The two ways to run a suite. Each returns false if any work failed or gave a wrong result. */
#ifndef BENCH_MODES_H
#define BENCH_MODES_H

#include <stdio.h>

#include "timer.h"

/* Prints a row for each name, up to a NULL. cpu and json are nullable. */
bool run_table(timer *device, timer *cpu, const char *const *names, bool profile, FILE *json);

/* Prints a JSON line that names the device, then answers each line of stdin with another. A line is a work's name,
 * and may go on with a tab and the number of calls a burst. */
bool run_server(timer *device);

static inline void print_json_string(FILE *file, const char *text) {
    fputc('"', file);
    for (; *text; text++) {
        if (*text == '"' || *text == '\\' || (unsigned char)*text < ' ')
            fprintf(file, "\\u%04x", *text);
        else
            fputc(*text, file);
    }
    fputc('"', file);
}

/* More members of an object that is open. */
static inline void print_json_figures(FILE *file, const job_facts *facts) {
    for (int i = 0; i < facts->figure_count; i++)
        fprintf(file, ", \"%s\": %.6g", facts->figures[i].name, facts->figures[i].value);
}

#endif
