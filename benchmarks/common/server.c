#include <stdlib.h>
#include <string.h>

#include "modes.h"

enum { BURSTS = 5 };

/* current names the work that is set up. Returns NULL, or what went wrong. */
static const char *measure_request(timer *t, char *request, char current[MAX_NAME], measurement *m) {
    long burst = 0;
    char *tab = strchr(request, '\t');
    if (tab) {
        char *end;
        *tab = '\0';
        burst = strtol(tab + 1, &end, 10);
        if (*end || burst < 1 || burst > MAX_BURST)
            return "the number of calls a burst is out of range";
    }
    if (!t->suite->knows(request))
        return "no such work; --help lists the forms";
    bool ok =
        (strcmp(request, current) == 0 || timer_prepare(t, request, false)) && timer_measure(t, (int)burst, BURSTS, m);
    snprintf(current, MAX_NAME, "%s", ok ? request : "");
    return ok ? NULL : t->job.problem;
}

bool run_server(timer *device) {
    fputs("{\"device\": ", stdout);
    print_json_string(stdout, nf_device_name(device->c));
    puts("}");
    fflush(stdout);

    char current[MAX_NAME] = "", *line = NULL;
    size_t capacity = 0;
    bool all_ok = true;
    while (getline(&line, &capacity, stdin) > 0) {
        line[strcspn(line, "\r\n")] = '\0';
        measurement m = {0};
        const char *problem = measure_request(device, line, current, &m);
        fputs("{\"work\": ", stdout);
        print_json_string(stdout, line);
        if (problem) {
            fputs(", \"error\": ", stdout);
            print_json_string(stdout, problem);
            all_ok = false;
        } else {
            printf(", \"ms\": %.6g, \"burst\": %d, \"bursts\": %d, \"blockers\": %d, \"bytes\": %.0f, \"flops\": %.0f",
                   m.ms, m.burst, m.bursts, m.blockers, device->job.facts.bytes, device->job.facts.flops);
            print_json_figures(stdout, &device->job.facts);
        }
        puts("}");
        fflush(stdout);
    }
    free(line);
    return all_ok;
}
