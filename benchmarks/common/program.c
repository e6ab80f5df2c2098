/* The command line of a suite. */
#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "modes.h"

enum { EXIT_USAGE = 2, MAX_WORKS = 1024 };

typedef struct {
    const suite *suite;
    const char *device, *json, *works[MAX_WORKS + 1]; /* works ends with NULL */
    int work_count;
    bool no_cpu, profile, serve, list, help;
} options;

static void print_help(const suite *s) {
    printf("Usage: %s [options]\n%s\n"
           "With no GPU it times smaller works on the CPU.\n\n"
           "  --work NAME    time this in place of the usual list; may be repeated\n"
           "  --only TEXT    time those of the usual list whose names hold TEXT; may be repeated\n"
           "  --device NAME  auto (the default), cpu, cuda or cuda:N\n"
           "  --no-cpu       leave out the CPU's times beside a GPU's\n"
           "  --profile      after each row, print the ops and kernels of one call\n"
           "  --json FILE    also write the times to FILE\n"
           "  --list         print the names of the usual list for a GPU\n"
           "  --serve        answer each name on stdin with a measurement in JSON, for compare.py\n\n"
           "Names:\n",
           s->program, s->summary);
    s->print_forms(stdout);
}

static bool add_work(options *o, const char *name) {
    if (o->work_count == MAX_WORKS) {
        fprintf(stderr, "%s: at most %d works can be timed in one run\n", o->suite->program, MAX_WORKS);
        return false;
    }
    if (!o->suite->knows(name)) {
        fprintf(stderr, "%s: no work is called \"%s\". The forms are:\n", o->suite->program, name);
        o->suite->print_forms(stderr);
        return false;
    }
    o->works[o->work_count++] = name;
    return true;
}

static bool add_matching_works(options *o, const char *text) {
    const int before = o->work_count;
    for (const char *const *name = o->suite->gpu_works; *name; name++)
        if (strstr(*name, text) && !add_work(o, *name))
            return false;
    if (o->work_count == before)
        fprintf(stderr, "%s: no name holds \"%s\"; --list prints them\n", o->suite->program, text);
    return o->work_count > before;
}

static bool parse_options(options *o, int argc, char **argv) {
    static const struct option flags[] = {
        {"work", required_argument, NULL, 'w'}, {"device", required_argument, NULL, 'd'},
        {"json", required_argument, NULL, 'j'}, {"no-cpu", no_argument, NULL, 'n'},
        {"serve", no_argument, NULL, 's'},      {"list", no_argument, NULL, 'l'},
        {"only", required_argument, NULL, 'o'}, {"profile", no_argument, NULL, 'p'},
        {"help", no_argument, NULL, 'h'},       {0},
    };
    for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
        if (flag == '?' || (flag == 'w' && !add_work(o, optarg)) || (flag == 'o' && !add_matching_works(o, optarg)))
            return false;
        if (flag == 'd')
            o->device = optarg;
        if (flag == 'j')
            o->json = optarg;
        o->no_cpu |= flag == 'n';
        o->profile |= flag == 'p';
        o->serve |= flag == 's';
        o->list |= flag == 'l';
        o->help |= flag == 'h';
    }
    if (optind < argc)
        fprintf(stderr, "%s: unexpected \"%s\"; a work's name goes in quotes after --work\n", o->suite->program,
                argv[optind]);
    return optind == argc;
}

static bool open_timer(const suite *s, timer *t, const char *device) {
    bool ok = timer_open(t, s, device);
    if (!ok)
        fprintf(stderr, "%s: %s\n", s->program, t->job.problem);
    return ok;
}

static bool cannot_write(const options *o) {
    fprintf(stderr, "%s: cannot write %s: %s\n", o->suite->program, o->json, strerror(errno));
    return false;
}

static bool tabulate(const options *o, timer *device, timer *cpu) {
    FILE *json = o->json ? fopen(o->json, "w") : NULL;
    if (o->json && !json)
        return cannot_write(o);
    const char *const *usual = device->on_gpu ? o->suite->gpu_works : o->suite->cpu_works;
    bool ok = run_table(device, cpu, o->work_count ? o->works : usual, o->profile, json);
    if (json && (ferror(json) | fclose(json)))
        return cannot_write(o);
    return ok;
}

static bool run(const options *o) {
    if (o->help)
        print_help(o->suite);
    for (const char *const *name = o->suite->gpu_works; o->list && *name; name++)
        puts(*name);
    if (o->help || o->list)
        return true;

    timer device, cpu;
    bool ok = open_timer(o->suite, &device, o->device);
    if (ok && o->serve) {
        ok = run_server(&device);
    } else if (ok && device.on_gpu && !o->no_cpu) {
        ok = open_timer(o->suite, &cpu, "cpu") && tabulate(o, &device, &cpu);
        timer_close(&cpu);
    } else if (ok) {
        ok = tabulate(o, &device, NULL);
    }
    timer_close(&device);
    return ok;
}

int suite_main(const suite *s, int argc, char **argv) {
    options o = {.suite = s, .device = "auto"};
    return !parse_options(&o, argc, argv) ? EXIT_USAGE : run(&o) ? EXIT_SUCCESS : EXIT_FAILURE;
}
