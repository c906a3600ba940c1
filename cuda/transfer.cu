/* Copies between the host and the device, through the stream's pinned memory. */
#include "cuda/job.h"

#include <algorithm>
#include <cstring>

namespace dg {

static char *cursor(const Staging &staging) {
    return staging.memory + staging.segment * Staging::SEGMENT_BYTES + staging.used;
}

bool Job::send() {
    Staging &staging = stream.staging;
    size_t bytes = staging.unsent;
    if (!bytes) return ok();
    if (ok())
        check(cudaMemcpyAsync(staging.destination, cursor(staging) - bytes, bytes, cudaMemcpyHostToDevice,
                              stream.handle),
              "copying to the device");
    staging.unsent = 0;
    staging.used += -staging.used % WORKSPACE_ALIGNMENT;
    return ok();
}

/* The host waits here only if it is a whole ring ahead of the device. */
void Job::next_segment() {
    Staging &staging = stream.staging;
    size_t next = (staging.segment + 1) % Staging::SEGMENTS;
    if (!send() || !check(cudaEventRecord(staging.emptied[staging.segment], stream.handle), "staging a copy"))
        return;
    staging.in_flight[staging.segment] = true;
    if (staging.in_flight[next] && !check(cudaEventSynchronize(staging.emptied[next]), "staging a copy"))
        return;
    staging.segment = next;
    staging.used = 0;
}

void Job::stage(void *to, const void *from, size_t bytes) {
    Staging &staging = stream.staging;
    if (staging.unsent && staging.destination + staging.unsent != to) send();
    for (size_t done = 0; done < bytes;) {
        if (staging.used == Staging::SEGMENT_BYTES) next_segment();
        if (!ok()) return;
        size_t piece = std::min(bytes - done, Staging::SEGMENT_BYTES - staging.used);
        memcpy(cursor(staging), static_cast<const char *>(from) + done, piece);
        if (!staging.unsent) staging.destination = static_cast<char *>(to) + done;
        staging.unsent += piece;
        staging.used += piece;
        done += piece;
    }
}

void upload(dg_call *call, void *to, const void *from, size_t bytes) {
    Job job(call);
    job.stage(to, from, bytes);
}

/* A copy to pageable memory makes the host wait, so pieces land in pinned memory while there is room. */
static char *landing(const Staging &staging, size_t bytes, size_t *used) {
    if (bytes > Staging::DOWNLOAD_BYTES - *used) return nullptr;
    *used += bytes;
    return staging.memory + Staging::RING_BYTES + *used - bytes;
}

void download(dg_call *call, void *const *to, const void *const *from, const size_t *bytes, int count) {
    Job job(call);
    Staging &staging = job.stream.staging;
    size_t used = 0;
    for (int i = 0; i < count && job.ok(); i++) {
        char *pinned = landing(staging, bytes[i], &used);
        job.check(cudaMemcpyAsync(pinned ? pinned : to[i], from[i], bytes[i], cudaMemcpyDeviceToHost,
                                  job.stream.handle),
                  "copying from the device");
    }
    if (!job.ok() || !job.check(cudaStreamSynchronize(job.stream.handle), "waiting for results")) return;
    used = 0;
    for (int i = 0; i < count; i++)
        if (char *pinned = landing(staging, bytes[i], &used)) memcpy(to[i], pinned, bytes[i]);
    staging.segment = staging.used = 0;
    std::fill_n(staging.in_flight, Staging::SEGMENTS, false);
}

} // namespace dg
