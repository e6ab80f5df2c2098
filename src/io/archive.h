/* What loading in place needs from an archive. */
#ifndef NFI_IO_ARCHIVE_H
#define NFI_IO_ARCHIVE_H

#include "core/context.h"

#include <neuralforge/io.h>

const char *nfi_archive_path(const nf_archive *archive);

/* The place of a name among those of nf_archive_name, or -1. */
int nfi_archive_index(const nf_archive *archive, const char *name);

/* A row-major view of a tensor in the mapped file, whose data is read-only and may have any alignment. */
bool nfi_archive_view(nf_ctx *c, const char *op, const nf_archive *archive, const char *name, nfi_view *view);

#endif
