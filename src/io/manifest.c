#include "io/manifest.h"

#include "base/array.h"
#include "base/integer.h"
#include "core/check.h"
#include "dispatch/launch.h"
#include "profile/hooks.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COMPARED_BYTES = 16 << 10, READ_AHEAD_BYTES = 16 << 20, PIECE_BYTES = 1 << 20 };

static const char reserved[] = "neuralforge.";

static size_t bytes_of(const nfi_view *view) {
    return (size_t)nfi_view_numel(view) * nf_dtype_size(view->dtype);
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

void nfi_manifest_free(nfi_manifest *m) {
    for (size_t i = 0; i < m->count; i++) {
        free(m->entries[i].name);
        nfi_release(m->entries[i].owner);
    }
    free(m->entries);
    nfi_lookup_free(&m->first_places);
}

void nfi_manifest_add(nf_ctx *c, nfi_manifest *m, nf_tensor *owner, nfi_view place, const char *format, ...) {
    if (!nfi_healthy(c))
        return;
    nfi_manifest_entry *entries = nfi_array_reserve(m->entries, &m->capacity, m->count + 1, sizeof *entries);
    m->entries = entries ? entries : m->entries;
    char *name = NULL;
    va_list arguments;
    va_start(arguments, format);
    if (entries && nfi_lookup_reserve(&m->first_places, m->count + 1) && vasprintf(&name, format, arguments) >= 0) {
        if (owner && nfi_manifest_find(m, owner) == m->count)
            nfi_lookup_add(&m->first_places, nfi_storage_of(owner), m->count);
        entries[m->count] = (nfi_manifest_entry){name, place, nfi_retain(owner), .first = m->count};
        m->count++;
    } else {
        (void)nfi_out_of_memory(c, "a list of tensors");
    }
    va_end(arguments);
}

size_t nfi_manifest_find(const nfi_manifest *m, const nf_tensor *t) {
    const size_t place = nfi_lookup_find(&m->first_places, nfi_storage_of(t));
    return place == NFI_ABSENT ? m->count : place;
}

typedef struct {
    nfi_manifest *m;
    const char *prefix;
} listing;

static int add_visited(nf_ctx *c, const char *path, nf_tensor *t, void *user) {
    const listing *list = user;
    if (nfi_check_tensor(c, list->m->op, "a tensor of the module", t))
        nfi_manifest_add(c, list->m, t, *nfi_view_of(t), "%s%s", list->prefix, path);
    if (nfi_healthy(c))
        list->m->entries[list->m->count - 1].first = nfi_manifest_find(list->m, t);
    return 0;
}

void nfi_manifest_add_module(nf_ctx *c, nfi_manifest *m, const nf_module *module, uint32_t which, const char *prefix) {
    if (nfi_check_eager(c, m->op) && nfi_check_object(c, m->op, "the module", module))
        nf_module_visit(c, module, which, add_visited, &(listing){m, prefix});
}

/* ---- Saving ---- */

static size_t list_length(const char *const *pairs) {
    size_t length = 0;
    while (pairs[length] && pairs[length + 1])
        length += 2;
    return length;
}

static const char **merge_metadata(nf_ctx *c, const char *op, const char *const *theirs, const char *const *own) {
    const size_t given = theirs ? list_length(theirs) : 0;
    if (theirs && theirs[given])
        return nfi_refuse(c, NF_ERR_ARGUMENT, "%s: the metadata key \"%.200s\" has no value", op, theirs[given]);
    const char **all = calloc(given + list_length(own) + 1, sizeof *all);
    if (!all)
        return nfi_out_of_memory(c, "a file's metadata");
    size_t count = 0;
    for (; count < given; count++) {
        all[count] = theirs[count];
        if (count % 2 == 0 && starts_with(theirs[count], reserved))
            nfi_fail(&c->error, NF_ERR_ARGUMENT, "%s: the metadata key \"%.200s\" is reserved; use another prefix", op,
                     theirs[count]);
    }
    for (; *own; own += 2) {
        size_t i = 0;
        while (i < given && strcmp(theirs[i], *own) != 0)
            i += 2;
        if (i == given) {
            all[count++] = own[0];
            all[count++] = own[1];
        }
    }
    return all;
}

static nf_tensor *tensor_to_save(nf_ctx *c, const nfi_manifest_entry *e) {
    return nfi_adopt(c,
                     e->owner ? nfi_tensor_alias(c, e->owner, &e->place) : nfi_uploaded(c, &e->place, e->place.data));
}

void nfi_manifest_save(nf_ctx *c, const nfi_manifest *m, const char *path, const nf_save_opts *opts,
                       const char *const *own) {
    nf_save_opts o;
    if (!nfi_check_pointer(c, m->op, "path", path) || !nfi_read_options(c, m->op, opts, &o, sizeof o))
        return;
    const char **metadata = merge_metadata(c, m->op, o.metadata, own), **names = calloc(m->count + 1, sizeof *names);
    nf_tensor **tensors = calloc(m->count + 1, sizeof(nf_tensor *));
    if (nfi_require(c, names && tensors, NF_ERR_MEMORY, "out of host memory for a list of tensors")) {
        const nf_scope scope = nf_scope_begin(c);
        for (size_t i = 0; i < m->count && nfi_healthy(c); i++) {
            names[i] = m->entries[i].name;
            tensors[i] = tensor_to_save(c, &m->entries[i]);
        }
        o.size = sizeof o;
        o.metadata = metadata;
        nf_save_safetensors(c, path, names, tensors, (int)m->count, &o);
        nf_scope_end(c, scope, NULL);
    }
    free(tensors);
    free(names);
    free(metadata);
}

/* ---- Loading ---- */

static bool same_contents(nf_ctx *c, const nfi_manifest_entry *e, const nfi_view *other, nfi_file_place source) {
    bool same = e->stored.dtype == other->dtype;
    for (size_t done = 0; same && done < bytes_of(other); done += COMPARED_BYTES) {
        char pieces[2][COMPARED_BYTES];
        const size_t count = (size_t)nfi_min((int64_t)(bytes_of(other) - done), COMPARED_BYTES);
        same = nfi_file_read(e->source, done, pieces[0], count, &c->error) == NF_OK &&
               nfi_file_read(source, done, pieces[1], count, &c->error) == NF_OK &&
               memcmp(pieces[0], pieces[1], count) == 0;
    }
    return same;
}

/* What is found under any name of a tied parameter goes to its first entry. */
static void match_entry(nf_ctx *c, nfi_manifest *m, const nfi_manifest_entry *e, const nf_archive *archive,
                        bool converts) {
    const char *path = nfi_archive_path(archive);
    nfi_manifest_entry *first = &m->entries[e->first];
    nfi_view stored;
    nfi_file_place source;
    if (nfi_archive_locate(c, m->op, archive, e->name, &stored, &source) &&
        nfi_require(c, nfi_view_same_shape(&stored, &e->place), NF_ERR_SHAPE,
                    "%s: \"%.200s\" is %s in %s, but %s here; build it with the sizes that were saved", m->op, e->name,
                    NFI_SHAPE(&stored), path, NFI_SHAPE(&e->place)) &&
        nfi_require(c,
                    stored.dtype == e->place.dtype ||
                        (converts && nfi_is_float(stored.dtype) && nfi_is_float(e->place.dtype)),
                    NF_ERR_DTYPE, "%s: \"%.200s\" is %s in %s, but %s here; build it in the dtype that was saved",
                    m->op, e->name, nf_dtype_name(stored.dtype), path, nf_dtype_name(e->place.dtype)) &&
        nfi_require(c, !first->stored.dtype || same_contents(c, first, &stored, source), NF_ERR_ARGUMENT,
                    "%s: \"%.200s\" is tied to \"%.200s\" here, but they differ in %s; do not tie them", m->op, e->name,
                    first->name, path)) {
        first->stored = stored;
        first->source = source;
    }
}

static void refuse_missing(nf_ctx *c, const nfi_manifest *m, const nf_archive *archive) {
    const char *example = NULL;
    size_t missing = 0;
    for (size_t i = 0; i < m->count; i++)
        if (m->entries[i].first == i && !m->entries[i].stored.dtype && missing++ == 0)
            example = m->entries[i].name;
    if (example)
        nfi_fail(&c->error, NF_ERR_ARGUMENT,
                 "%s: %s lacks \"%.200s\" (%zu missing in all); `neuralforge inspect` lists what it has", m->op,
                 nfi_archive_path(archive), example, missing);
}

/* No flag excuses a load that would do nothing, which is what a wrong prefix comes to. */
static void refuse_nothing(nf_ctx *c, const nfi_manifest *m, const nf_archive *archive) {
    for (size_t i = 0; i < m->count; i++)
        if (m->entries[i].stored.dtype)
            return;
    const char *first = nf_archive_name(archive, 0);
    if (m->count > 0)
        nfi_fail(&c->error, NF_ERR_ARGUMENT,
                 "%s: %s has none of the module's tensors, such as \"%.200s\"; its first is \"%.200s\", so check the "
                 "prefix and its last dot",
                 m->op, nfi_archive_path(archive), m->entries[0].name, first ? first : "");
    else if (first)
        nfi_fail(&c->error, NF_ERR_ARGUMENT, "%s: the module has no tensors to load from %s; add its layers first",
                 m->op, nfi_archive_path(archive));
}

static void refuse_extra(nf_ctx *c, const char *op, const nf_archive *archive, const char *prefix, const bool *used) {
    const char *example = NULL;
    size_t extra = 0;
    for (int i = 0; i < nf_archive_count(archive); i++)
        if (!used[i] && starts_with(nf_archive_name(archive, i), prefix) && extra++ == 0)
            example = nf_archive_name(archive, i);
    if (example)
        nfi_fail(&c->error, NF_ERR_ARGUMENT,
                 "%s: %s has \"%.200s\", which has no place here (%zu extra in all); build what was saved", op,
                 nfi_archive_path(archive), example, extra);
}

void nfi_manifest_match(nf_ctx *c, nfi_manifest *m, const nf_archive *archive, const char *prefix, uint32_t flags) {
    if (!nfi_check_object(c, m->op, "the archive", archive))
        return;
    bool *used = calloc((size_t)nf_archive_count(archive) + 1, sizeof *used);
    if (!nfi_require(c, used, NF_ERR_MEMORY, "out of host memory for a list of tensors"))
        return;
    for (size_t i = 0; i < m->count && nfi_healthy(c); i++) {
        const int index = nfi_archive_index(archive, m->entries[i].name);
        if (index >= 0) {
            used[index] = true;
            match_entry(c, m, &m->entries[i], archive, flags & NFI_LOAD_CONVERTS);
        }
    }
    if (!(flags & NF_LOAD_ALLOW_MISSING))
        refuse_missing(c, m, archive);
    if (!(flags & NF_LOAD_ALLOW_EXTRA))
        refuse_extra(c, m->op, archive, prefix, used);
    refuse_nothing(c, m, archive);
    free(used);
    for (size_t i = 0; i < m->count && nfi_healthy(c); i++) {
        const nfi_manifest_entry *e = &m->entries[i];
        if (!e->owner && e->stored.dtype)
            nfi_file_read(e->source, 0, e->place.data, bytes_of(&e->stored), &c->error);
    }
}

static bool is_loaded(const nfi_manifest_entry *e) {
    return e->owner && e->stored.dtype && nfi_view_numel(&e->stored) > 0;
}

/* A file's bools may be any bytes, so they are converted from u8. */
static bool needs_staging(const nfi_manifest_entry *e) {
    return e->stored.dtype != e->place.dtype || e->stored.dtype == NF_BOOL || !nfi_view_is_contiguous(&e->place);
}

static size_t loaded_bytes(const nfi_manifest_entry *e) {
    if (!is_loaded(e))
        return 0;
    return e->share.count ? (size_t)e->share.count * nf_dtype_size(e->stored.dtype) : bytes_of(&e->stored);
}

/* A small load is read whole before anything is written. To do so for a large one would take several times as long as
 * the reading, in page faults and a second copy, so that goes straight to the tensors. */
typedef struct {
    const char *op;
    char *buffer;
    const char *ahead; /* the next entry's bytes, if all have been read */
    nf_tensor *staging;
} loader;

static bool read_entry(nf_ctx *c, const loader *l, const nfi_manifest_entry *e, size_t done, void *bytes,
                       size_t count) {
    const uint64_t skip = e->share.count ? (uint64_t)e->share.first * nf_dtype_size(e->stored.dtype) : 0;
    nfi_error error = {0};
    if (nfi_file_read(e->source, skip + done, bytes, count, &error) != NF_OK)
        nfi_fail(&c->error, error.status, "%s: %s%s", l->op,
                 l->ahead ? "" : "some tensors may be overwritten, so load again before using them: ", error.message);
    return nfi_healthy(c);
}

static bool fill(nf_ctx *c, const loader *l, const nfi_manifest_entry *e, nf_tensor *dense) {
    if (l->ahead)
        return nfi_upload_into(c, dense, l->ahead);
    if (!nfi_will_write(c, dense))
        return false;
    char *data = nfi_view_of(dense)->data;
    if (nfi_device_is_host(c->queue->device))
        return read_entry(c, l, e, 0, data, loaded_bytes(e));
    for (size_t done = 0; done < loaded_bytes(e) && nfi_healthy(c); done += PIECE_BYTES) {
        const size_t count = (size_t)nfi_min((int64_t)(loaded_bytes(e) - done), PIECE_BYTES);
        if (read_entry(c, l, e, done, l->buffer, count))
            nfi_queue_upload(c->queue, data + done, l->buffer, count, &c->error);
    }
    return nfi_healthy(c);
}

static void load_entry(nf_ctx *c, const loader *l, const nfi_manifest_entry *e) {
    nfi_tensor target = {.storage = nfi_storage_of(e->owner), .view = e->place};
    if (e->share.count || !needs_staging(e)) {
        fill(c, l, e, e->share.count ? e->owner : nfi_handle(&target));
        return;
    }
    const nf_dtype dtype = e->stored.dtype == NF_BOOL ? NF_U8 : e->stored.dtype;
    nfi_tensor staged = {.storage = nfi_storage_of(l->staging),
                         .view = nfi_view_dense(nfi_view_of(l->staging)->data, dtype, e->stored.dims, e->stored.ndim)};
    if (fill(c, l, e, nfi_handle(&staged)))
        nfi_copy_into(c, nfi_handle(&target), nfi_handle(&staged), NFI_GUARD_SKIP);
}

static void load_entries(nf_ctx *c, loader *l, const nfi_manifest *m) {
    const nfi_manifest_entry *end = m->entries + m->count;
    char *next = l->buffer;
    for (const nfi_manifest_entry *e = m->entries; e < end && nfi_healthy(c); e++) {
        if (is_loaded(e) && !l->ahead)
            nfi_file_check_unchanged(e->source.file, &c->error);
        else if (is_loaded(e) && read_entry(c, l, e, 0, next, loaded_bytes(e)))
            next += loaded_bytes(e);
    }
    for (const nfi_manifest_entry *e = m->entries; e < end && nfi_healthy(c); e++) {
        if (is_loaded(e))
            load_entry(c, l, e);
        if (l->ahead)
            l->ahead += loaded_bytes(e);
    }
}

void nfi_manifest_load(nf_ctx *c, const nfi_manifest *m) {
    if (nf_sync(c) != NF_OK) /* a pending fault would hold back only some of the writes */
        return;
    int64_t bytes = 1;
    size_t total = 0;
    for (size_t i = 0; i < m->count; i++) {
        total += loaded_bytes(&m->entries[i]);
        if (is_loaded(&m->entries[i]) && needs_staging(&m->entries[i]))
            bytes = nfi_max(bytes, (int64_t)bytes_of(&m->entries[i].stored));
    }
    const nfi_view layout = nfi_view_dense(NULL, NF_U8, &bytes, 1);
    const bool small = total <= READ_AHEAD_BYTES;
    loader l = {.op = m->op, .buffer = malloc(small ? total + 1 : PIECE_BYTES), .staging = nfi_tensor_new(c, &layout)};
    l.ahead = small ? l.buffer : NULL;
    if (!l.buffer)
        (void)nfi_out_of_memory(c, "reading a file's tensors");
    else if (l.staging)
        load_entries(c, &l, m);
    free(l.buffer);
    nfi_release(l.staging);
}
