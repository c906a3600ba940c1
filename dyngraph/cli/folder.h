/* `decode` and `score` with a pretrained model's folder. */
#ifndef DYNGRAPH_CLI_FOLDER_H
#define DYNGRAPH_CLI_FOLDER_H

#include "dyngraph/cli/command.h"

/* The flags of `decode` with a folder, and those of `score`. */
extern const flag folder_decode_flags[], folder_score_flags[];

bool is_folder(const char *path);
/* Sets work->folder. `options` holds either table of flags, or none. */
dg_status folder_load(workspace *work, const char *path, const settings *options, dg_error *error);

/* The folder's settings, overridden by flags. */
typedef struct {
    pretrained_options options;
    id_array banned_tokens;
    ARRAY(dg_token_sequence) banned_sequences;
    size_t first_owned_sequence;
} folder_search;

/* `search` starts zeroed. Free it after a failure too. */
dg_status folder_search_configure(folder_search *search, const pretrained *model, const settings *flags,
                                  dg_error *error);
void folder_search_free(folder_search *search);

/* The job's network is the pretrained model. */
dg_status folder_decode(decoding_job *job, dg_error *error);
dg_status folder_score(decoding_job *job, dg_error *error);
/* A new object; NULL without memory. */
json_t *describe_folder(const pretrained *model);

#endif
