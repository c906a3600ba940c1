/* Recent versions of transformers save a unigram model in tokenizer.json alone. This writes it back as the
 * protocol buffer that SentencePiece loads. */
#ifndef DYNGRAPH_PRETRAINED_SUBWORDS_PIECE_PROTO_H
#define DYNGRAPH_PRETRAINED_SUBWORDS_PIECE_PROTO_H

#include "dyngraph/pretrained/config.h"

/* Appends to `bytes`. Failures go to the file's error. */
void write_piece_proto(const config *tokenizer_json, char_array *bytes);

#endif
