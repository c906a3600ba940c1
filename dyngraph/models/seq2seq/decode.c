#include "dyngraph/models/search_output.h"
#include "dyngraph/models/seq2seq/queue.h"

static dg_status write_answer(void *closure, size_t number, const dg_search_result *result, dg_error *error) {
    decoding_job *job = closure;
    spelling style = {&job->blueprint->vocabularies[TARGET_SIDE],
                      side_has_characters(job->blueprint, TARGET_SIDE) ? "" : " "};
    dg_status status = job_write_result(job, style, number, result, error);
    return status == DG_OK ? job_flush(job, error) : status;
}

/* A file of pairs can be decoded as it is. The first line that loses a column says so. */
static span first_column(const decoding_job *job, const text_line *line, bool *noted) {
    span source;
    if (split_fields(span_trim(line->text), '\t', &source, 1) > 1 && job->log && !*noted) {
        (void)fprintf(job->log,
                      "dyngraph: %s:%zu: note: only the text before a line's first tab is decoded\n",
                      lines_name(job->input.lines), line->number);
        *noted = true;
    }
    return span_trim(source);
}

dg_status seq2seq_decode(decoding_job *job, dg_error *error) {
    line_reader *reader = job->input.lines;
    source_queue queue;
    dg_status status = queue_init(&queue, job, write_answer, job, error);
    bool noted = false;
    for (text_line line; status == DG_OK && lines_next(reader, &line);) {
        status = queue_add(&queue, first_column(job, &line, &noted), line.number, error);
        if (status == DG_OK && !lines_ready(reader)) status = queue_drain(&queue, error);
    }
    if (status == DG_OK) status = queue_drain(&queue, error);
    queue_free(&queue);
    return status == DG_OK ? lines_status(reader, error) : status;
}
