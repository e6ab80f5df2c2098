#include "stored.h"

#include "common/cli.h"

#include <inttypes.h>
#include <stdio.h>

bool holds(const nf_archive *archive, const char *name) {
    return nf_archive_shape(archive, name, NULL, 0) >= 0;
}

static const char *show_shape(char *text, size_t size, const int64_t *dims, int rank) {
    if (rank == 1)
        snprintf(text, size, "[%" PRId64 "]", dims[0]);
    else if (rank == 2)
        snprintf(text, size, "[%" PRId64 ", %" PRId64 "]", dims[0], dims[1]);
    else
        snprintf(text, size, "of rank %d", rank);
    return text;
}

bool check_stored(const nf_archive *archive, const char *folder, const char *name, const int64_t dims[2]) {
    int64_t its[2] = {0};
    const int rank = dims[1] ? 2 : 1, its_rank = nf_archive_shape(archive, name, its, 2);
    if (its_rank < 0)
        return complain("the weights in %s lack %s, which config.json calls for", folder, name);
    char found[48], wanted[48];
    if (its_rank != rank || its[0] != dims[0] || its[1] != dims[1])
        return complain("%s in %s is %s, but config.json calls for %s", name, folder,
                        show_shape(found, sizeof found, its, its_rank), show_shape(wanted, sizeof wanted, dims, rank));
    const char *spelling;
    const nf_dtype dtype = nf_archive_dtype(archive, name, &spelling);
    return dtype == NF_F32 || dtype == NF_F16 || dtype == NF_BF16 || dtype == NF_F64 ||
           complain("%s in %s is %s, and must be F32, F16, BF16 or F64", name, folder, spelling);
}
