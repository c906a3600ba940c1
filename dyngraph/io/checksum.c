#include "dyngraph/io/checksum.h"

#include <inttypes.h>
#include <string.h>

static const uint64_t PRIME1 = 0x9E3779B185EBCA87U, PRIME2 = 0xC2B2AE3D27D4EB4FU,
                      PRIME3 = 0x165667B19E3779F9U, PRIME4 = 0x85EBCA77C2B2AE63U,
                      PRIME5 = 0x27D4EB2F165667C5U;

enum { STRIPE_BYTES = 32 };

static uint64_t rotate(uint64_t x, int bits) {
    return x << bits | x >> (64 - bits);
}

static uint64_t load(const unsigned char *bytes, size_t length) {
    uint64_t word = 0;
    memcpy(&word, bytes, length);
    return word;
}

static uint64_t absorb(uint64_t lane, uint64_t word) {
    return rotate(lane + word * PRIME2, 31) * PRIME1;
}

static uint64_t merge(uint64_t hash, uint64_t lane) {
    return (hash ^ absorb(0, lane)) * PRIME1 + PRIME4;
}

static uint64_t hash_stripes(const unsigned char *at, size_t stripes, uint64_t seed) {
    uint64_t a = seed + PRIME1 + PRIME2, b = seed + PRIME2, c = seed, d = seed - PRIME1;
    for (; stripes; stripes--, at += STRIPE_BYTES) {
        a = absorb(a, load(at, 8));
        b = absorb(b, load(at + 8, 8));
        c = absorb(c, load(at + 16, 8));
        d = absorb(d, load(at + 24, 8));
    }
    uint64_t hash = rotate(a, 1) + rotate(b, 7) + rotate(c, 12) + rotate(d, 18);
    return merge(merge(merge(merge(hash, a), b), c), d);
}

uint64_t dg_checksum_bytes(const void *bytes, size_t length, uint64_t seed) {
    size_t stripes = length / STRIPE_BYTES, left = length % STRIPE_BYTES;
    uint64_t hash = (stripes ? hash_stripes(bytes, stripes, seed) : seed + PRIME5) + length;
    const unsigned char *at = (const unsigned char *)bytes + stripes * STRIPE_BYTES;
    for (; left >= 8; left -= 8, at += 8) hash = rotate(hash ^ absorb(0, load(at, 8)), 27) * PRIME1 + PRIME4;
    for (; left >= 4; left -= 4, at += 4) hash = rotate(hash ^ load(at, 4) * PRIME1, 23) * PRIME2 + PRIME3;
    for (; left; left--, at++) hash = rotate(hash ^ *at * PRIME5, 11) * PRIME1;
    hash = (hash ^ hash >> 33) * PRIME2;
    hash = (hash ^ hash >> 29) * PRIME3;
    return hash ^ hash >> 32;
}

static uint64_t hash_string(const char *text, uint64_t seed) {
    return dg_checksum_bytes(text, strlen(text), seed);
}

uint64_t dg_checksum_tensor_start(const char *name, dg_shape shape) {
    return dg_checksum_bytes(shape.dims, (size_t)shape.rank * sizeof shape.dims[0], hash_string(name, 0));
}

uint64_t dg_checksum_metadata(json_t *metadata) {
    uint64_t sum = 0;
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        if (strcmp(key, CHECKSUM_KEY) != 0) sum += hash_string(json_string_value(value), hash_string(key, 0));
    }
    return sum;
}

void dg_checksum_print(uint64_t checksum, char digits[CHECKSUM_DIGITS + 1]) {
    (void)snprintf(digits, CHECKSUM_DIGITS + 1, "%016" PRIx64, checksum);
}
