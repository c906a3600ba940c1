/* Writing a DyNet text model. */
#include <inttypes.h>
#include <string.h>

#include "dyngraph/io/dynet.h"
#include "dyngraph/io/files.h"
#include "dyngraph/io/numbers.h"

enum { VALUE_BYTES = 16, TEXT_SIZE = 1 << 14, LONGEST_HEADER = 1024 };

typedef struct {
    dg_dynet_work work;
    const char *path;
    dg_replacement file;
    uint64_t offset;
    size_t used;
    char text[TEXT_SIZE];
} writer;

static void flush(writer *out) {
    if (dg_queue_ok(&out->work.queue) &&
        !dg_file_write_at(out->file.descriptor, out->text, out->used, out->offset))
        dg_file_failure("write", out->path, &out->work.queue.error);
    out->offset += out->used;
    out->used = 0;
}

static char *room_for(writer *out, size_t bytes) {
    if (TEXT_SIZE - out->used < bytes) flush(out);
    return out->text + out->used;
}

static void write_values(writer *out, const dg_dynet_item *item, bool gradient) {
    for (int64_t first = 0; first < item->count && dg_queue_ok(&out->work.queue); first += DG_DYNET_PIECE) {
        int64_t count = item->count - first < DG_DYNET_PIECE ? item->count - first : DG_DYNET_PIECE;
        dg_dynet_move(&out->work, item, gradient, false, first, count);
        for (int64_t i = 0; i < count && dg_queue_ok(&out->work.queue); i++) {
            /* The width keeps the header's byte count right for infinities too. */
            (void)snprintf(room_for(out, VALUE_BYTES + 1), VALUE_BYTES + 1, "%+15.8e ",
                           (double)out->work.piece[i]);
            out->used += VALUE_BYTES;
        }
    }
    *room_for(out, 1) = '\n';
    out->used++;
}

static bool name_record(writer *out, const dg_dynet_item *item, char *name, size_t size) {
    const char *key = out->work.options.key;
    const char *rest = dg_path_below(item->name, key ? out->work.options.collection : NULL);
    key = key ? key + (*key == '/') : "";
    bool joined = *key && *rest && key[strlen(key) - 1] != '/';
    if ((size_t)snprintf(name, size, "/%s%s%s", key, joined ? "/" : "", rest) < size &&
        !strpbrk(name, " \t\r\n"))
        return true;
    return dg_queue_fail(&out->work.queue, DG_ERROR_ARGUMENT,
                         "cannot write %s: the name \"%s\" is too long, or holds white space", out->path,
                         name);
}

static void write_item(writer *out, const dg_dynet_item *item) {
    char name[DG_MAX_NAME + 2];
    if (!name_record(out, item, name, sizeof name)) return;
    bool gradient = out->work.options.gradients;
    char *header = room_for(out, LONGEST_HEADER);
    out->used += (size_t)snprintf(
        header, LONGEST_HEADER, "%s %s %s %" PRId64 " %s\n", item->table ? DG_TABLE_TAG : DG_PARAMETER_TAG,
        name, dg_dynet_shape_text(item->shape).text, (item->count * VALUE_BYTES + 1) * (1 + gradient),
        gradient ? "FULL_GRAD" : "ZERO_GRAD");
    write_values(out, item, false);
    if (gradient) write_values(out, item, true);
}

static void write_items(writer *out, const dg_model *model) {
    dg_queue *queue = &out->work.queue;
    const char *collection = out->work.options.collection;
    locale_t previous = dg_numbers_begin();
    if (!previous) dg_queue_fail(queue, DG_ERROR_MEMORY, "cannot write %s: out of memory", out->path);
    for (int table = 0; table < 2; table++) {
        dg_dynet_item item;
        for (size_t index = 0;
             dg_queue_ok(queue) && dg_dynet_next_item(model, collection, table, &index, &item);)
            write_item(out, &item);
    }
    dg_numbers_end(previous);
    flush(out);
    if (!out->offset && dg_queue_ok(queue))
        dg_queue_fail(queue, DG_ERROR_ARGUMENT, "cannot write %s: the model has no parameter under \"%s\"",
                      out->path, collection ? collection : "/");
}

dg_status dg_dynet_save(const dg_model *model, const char *path, const dg_dynet_options *options,
                        dg_error *error) {
    writer out = {.path = path};
    dg_queue *queue = &out.work.queue;
    if (dg_dynet_begin(&out.work, model, path, options) &&
        dg_replacement_begin(&out.file, path, &queue->error) == DG_OK) {
        write_items(&out, model);
        if (dg_queue_ok(queue))
            dg_replacement_commit(&out.file, &queue->error);
        else
            dg_replacement_discard(&out.file);
    }
    return dg_dynet_end(&out.work, error);
}
