/* A file or pipe as UTF-8 bytes: undoes gzip and UTF-16, recognised by their first bytes. For lines.c. */
#ifndef DYNGRAPH_TEXT_STREAM_H
#define DYNGRAPH_TEXT_STREAM_H

#include <zlib.h>

#include "dyngraph/text/array.h"

typedef enum { ENCODING_UNKNOWN, ENCODING_UTF8, ENCODING_UTF16LE, ENCODING_UTF16BE } text_encoding;

/* Zeroed but for the descriptor, it is ready. Text that is wrong in its encoding comes out as invalid UTF-8.
 */
typedef struct {
    int descriptor;
    bool ended;        /* Everything has been delivered. */
    const char *fault; /* Why stream_fill failed. */
    text_encoding encoding;
    enum { PACKING_UNKNOWN, PACKING_NONE, PACKING_GZIP } packing;
    bool input_ended, within_member, output_waiting;
    z_stream inflater;
    char_array packed, unpacked; /* What waits for each of the two stages. */
} text_stream;

/* Appends a bounded amount to `text`, perhaps nothing, waiting for input once at most. False on a failure. */
bool stream_fill(text_stream *stream, char_array *text);
/* True if stream_fill would not wait. */
bool stream_ready(const text_stream *stream);
/* Leaves the descriptor open. */
void stream_release(text_stream *stream);

#endif
