#include "dyngraph/pretrained/subwords/piece_proto.h"

#include <string.h>

/* The numbers of sentencepiece_model.proto, and the wire types of protocol buffers. */
enum { MODEL_PIECES = 1, MODEL_NORMALISER = 3, NORMALISER_CHARACTER_MAP = 2 };
enum { PIECE_TEXT = 1, PIECE_SCORE = 2, PIECE_TYPE = 3, TYPE_NORMAL = 1, TYPE_UNKNOWN = 2 };
enum { WIRE_INTEGER = 0, WIRE_BYTES = 2, WIRE_FLOAT = 5 };

static bool put_integer(char_array *bytes, size_t value) {
    for (; value >= 0x80; value >>= 7)
        if (!array_push(bytes, (char)(value | 0x80))) return false;
    return array_push(bytes, (char)value);
}

static bool put_tag(char_array *bytes, size_t field, size_t wire_type) {
    return put_integer(bytes, field << 3 | wire_type);
}

static bool put_bytes(char_array *bytes, size_t field, const char *content, size_t length) {
    return put_tag(bytes, field, WIRE_BYTES) && put_integer(bytes, length) &&
           chars_append(bytes, content, length);
}

static bool put_piece(char_array *bytes, const char *text, float score, size_t type) {
    char_array piece = {0};
    bool stored = put_bytes(&piece, PIECE_TEXT, text, strlen(text)) &&
                  put_tag(&piece, PIECE_SCORE, WIRE_FLOAT) &&
                  chars_append(&piece, (const char *)&score, sizeof score) &&
                  put_tag(&piece, PIECE_TYPE, WIRE_INTEGER) && put_integer(&piece, type) &&
                  put_bytes(bytes, MODEL_PIECES, piece.items, piece.count);
    array_free(&piece);
    return stored;
}

static void write_pieces(const config *file, char_array *bytes) {
    const json_t *model = config_value(file, "model"), *pieces = json_object_get(model, "vocab");
    int32_t unknown = json_index(json_object_get(model, "unk_id"), json_array_size(pieces));
    if (unknown < 0) config_fail(file, "its model has no list of pieces, or no \"unk_id\" among them");
    for (size_t i = 0; is_ok(file->error) && i < json_array_size(pieces); i++) {
        const char *text;
        double score;
        if (json_unpack(json_array_get(pieces, i), "[sF!]", &text, &score) != 0)
            config_fail(file, "piece %zu is not a text and a score", i);
        else
            check_memory(
                put_piece(bytes, text, (float)score, i == (size_t)unknown ? TYPE_UNKNOWN : TYPE_NORMAL),
                file->error);
    }
}

static void decode_base64(const config *file, const char *text, char_array *bytes) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (uint32_t bits = 0, count = 0; *text && *text != '=' && is_ok(file->error); text++) {
        const char *digit = strchr(digits, *text);
        if (!digit) {
            config_fail(file, "\"precompiled_charsmap\" is not base64");
            return;
        }
        bits = bits << 6 | (uint32_t)(digit - digits);
        count += 6;
        if (count < 8) continue;
        count -= 8;
        check_memory(array_push(bytes, (char)(bits >> count)), file->error);
    }
}

/* Of the normalisers that the file lists, transformers keeps this one alone. */
static const char *find_character_map(const json_t *normaliser) {
    const json_t *steps = json_object_get(normaliser, "normalizers");
    const char *key = "precompiled_charsmap", *map = json_string_value(json_object_get(normaliser, key));
    for (size_t i = 0; !map && i < json_array_size(steps); i++)
        map = json_string_value(json_object_get(json_array_get(steps, i), key));
    return map;
}

void write_piece_proto(const config *tokenizer_json, char_array *bytes) {
    write_pieces(tokenizer_json, bytes);
    const char *encoded = find_character_map(config_value(tokenizer_json, "normalizer"));
    char_array map = {0}, normaliser = {0};
    if (encoded) decode_base64(tokenizer_json, encoded, &map);
    if (map.count)
        check_memory(put_bytes(&normaliser, NORMALISER_CHARACTER_MAP, map.items, map.count) &&
                         put_bytes(bytes, MODEL_NORMALISER, normaliser.items, normaliser.count),
                     tokenizer_json->error);
    array_free(&map);
    array_free(&normaliser);
}
