// The losses and the scores. A warp takes one trace, and its lane l the classes l, l + 32 and so on.
// Each loss gives its slope s by every log-probability; the slope by logit c is then s(c) - p(c) * sum(s).

enum Objective { ABSOLUTE, SQUARED, FOCAL, FOCAL_RATIO, RANKING };

// `width` is a padded row of logits, and `candidates` a row of the table whose first column is the label.
struct Batch { u32 traces, classes, width, candidates; };

constexpr int WARPS = THREADS / 32;

INLINE u32 class_of(int i) { return i * 32 + threadIdx.x % 32; }
INLINE float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

INLINE void log_softmax(const Batch& batch, const float* logits, Vector& log_p, Vector& p) {
    float top = logits[0], total = 0;
    EACH_LANE top = fmaxf(top, log_p.lane[i] = logits[class_of(i) < batch.classes ? class_of(i) : 0]);
    for (int distance = 16; distance; distance /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, distance));
    EACH_LANE total += p.lane[i] = class_of(i) < batch.classes ? __expf(log_p.lane[i] - top) : 0;
    total = warp_sum(total);
    float log_total = logf(total), share = 1 / total;
    EACH_LANE p.lane[i] *= share, log_p.lane[i] = (log_p.lane[i] - top) - log_total;
}

// -(1 - p)^gamma ln p, and its slope by ln p.
INLINE float2 focal(float gamma, float p, float log_p) {
    float miss = fmaxf(1 - p, 1e-7f), focus = __expf(gamma * __logf(miss));
    return make_float2(-focus * log_p, focus * (__fdividef(gamma * p * log_p, miss) - 1));
}

// Writes each trace's loss and its slopes by the logits: x for its own label, y for a ratio's shuffled ones.
KERNEL trace_losses(Batch batch, int objective, float constant, u32 shuffles, float least_log_p, const float* weights,
                    const u8* candidates, const u32* rows, const float* logits, float2* values, float2* slopes) {
    auto label_of = [&](u32 trace) -> u32 { return candidates[(size_t)rows[trace] * batch.candidates]; };
    __shared__ u32 counts[256];
    if (objective == FOCAL_RATIO && shuffles == 0) {
        counts[threadIdx.x] = 0;
        __syncthreads();
        for (u32 trace = threadIdx.x; trace < batch.traces; trace += THREADS) atomicAdd(&counts[label_of(trace)], 1);
        __syncthreads();
    }
    u32 trace = blockIdx.x * WARPS + threadIdx.x / 32;
    if (trace >= batch.traces) return;
    u32 label = label_of(trace);
    Vector log_p, p, own = {}, others = {};
    log_softmax(batch, logits + trace * batch.width, log_p, p);
    float own_log_p = 0, value = 0, shuffled = 0, share = 1.0f / batch.classes;
    EACH_LANE if (class_of(i) == label) own_log_p = log_p.lane[i];
    own_log_p = warp_sum(own_log_p);
    EACH_LANE {
        if (class_of(i) >= batch.classes) continue;
        bool is_label = class_of(i) == label;
        if (objective == SQUARED) {
            float error = p.lane[i] - is_label;
            value += share * error * error, own.lane[i] = 2 * share * error * p.lane[i];
        } else if (objective == RANKING) {
            float lead = constant * (log_p.lane[i] - own_log_p), bits = is_label ? 0 : 1.442695f;
            value += bits * (fmaxf(lead, 0) + log1pf(__expf(-fabsf(lead)))), own.lane[i] = bits * constant * sigmoid(lead);
        } else if (is_label && objective == ABSOLUTE) {
            value = 2 * share * (1 - p.lane[i]), own.lane[i] = -2 * share * p.lane[i];
        } else if (is_label) {
            float2 loss = focal(constant, p.lane[i], own_log_p);
            value = weights[label] * loss.x, own.lane[i] = weights[label] * loss.y;
        }
    }
    if (objective == FOCAL_RATIO) {
        for (u32 turn = 1; turn <= shuffles; turn++) {
            u32 other = label_of((trace + turn) % batch.traces);
            EACH_LANE others.lane[i] += class_of(i) == other;
        }
        EACH_LANE {
            if (class_of(i) >= batch.classes) continue;
            float weight = weights[class_of(i)] * (shuffles ? others.lane[i] / shuffles : (float)counts[class_of(i)] / batch.traces);
            bool clipped = log_p.lane[i] < least_log_p;
            float2 loss = focal(constant, p.lane[i], clipped ? least_log_p : log_p.lane[i]);
            shuffled += weight * loss.x, others.lane[i] = clipped ? 0 : weight * loss.y;
        }
    }
    float own_total = 0, others_total = 0;
    EACH_LANE own_total += own.lane[i], others_total += others.lane[i];
    own_total = warp_sum(own_total), others_total = warp_sum(others_total);
    if (objective == RANKING) {
        EACH_LANE if (class_of(i) == label) own.lane[i] = -own_total;
        own_total = 0;
    }
    EACH_LANE if (class_of(i) < batch.width)
        slopes[trace * batch.width + class_of(i)] = make_float2(own.lane[i] - p.lane[i] * own_total, others.lane[i] - p.lane[i] * others_total);
    value = warp_sum(value), shuffled = warp_sum(shuffled);
    if (threadIdx.x % 32 == 0) values[trace] = make_float2(value, shuffled);
}

// The same for the guessing-entropy loss. A block takes a group, and a thread first a candidate, then a class.
KERNEL group_losses(Batch batch, float slope, u32 group, const u8* candidates, const u32* rows, const float* logits,
                    float2* values, float2* slopes) {
    __shared__ float truth, pulls[256];
    __shared__ u8 classes[256];
    u32 first = blockIdx.x * group, end = min(first + group, batch.traces), own = threadIdx.x;
    bool is_candidate = own < batch.candidates;
    auto class_in = [&](u32 trace) -> u8 { return is_candidate ? candidates[(size_t)rows[trace] * batch.candidates + own] : 0; };
    float score = 0, size = end - first, steepness = slope * rsqrtf(size);
    for (u32 trace = first; trace < end; trace++) score += logits[trace * batch.width + class_in(trace)];
    if (own == 0) truth = score;
    __syncthreads();
    float ahead = is_candidate && own ? sigmoid(steepness * (score - truth)) : 0, pull = size * steepness * ahead * (1 - ahead);
    float rank = block_sum(ahead), total = block_sum(pull);
    pulls[own] = own ? pull : -total;
    for (u32 trace = first; trace < end; trace++) {
        __syncthreads();
        classes[own] = class_in(trace);
        __syncthreads();
        if (own >= batch.width) continue;
        float sum = 0;
        for (u32 candidate = 0; candidate < batch.candidates; candidate++) sum += classes[candidate] == own ? pulls[candidate] : 0;
        slopes[trace * batch.width + own] = make_float2(sum, 0);
        if (own == 0) values[trace] = make_float2(rank, 0);
    }
}

// Sums the losses, turns their slopes into the batch's gradient, and moves the cursor on.
KERNEL finish_loss(Batch batch, int is_ratio, const float2* values, const float2* slopes, Cursor* cursor, uint4* gradient) {
    float own = 0, others = 0;
    for (u32 trace = threadIdx.x; trace < batch.traces; trace += THREADS) own += values[trace].x, others += values[trace].y;
    own = block_sum(own), others = block_sum(others);
    float factor = 1 / (is_ratio ? fmaxf(others, 1.1754944e-38f) : batch.traces), value = own * factor;
    u32 at = thread_index();
    if (at == 0) cursor->loss += value, cursor->next = cursor->current + 1, cursor->steps++;
    if (at * 8 >= batch.traces * batch.width) return;
    Vector weighed;
    EACH_LANE weighed.lane[i] = (slopes[at * 8 + i].x - (is_ratio ? value : 0) * slopes[at * 8 + i].y) * factor;
    store(gradient + at, weighed);
}

KERNEL score(Batch batch, const float* logits, Cursor* cursor, float* scores) {
    u32 trace = blockIdx.x * WARPS + threadIdx.x / 32, turn = cursor->current;
    if (trace >= batch.traces) return;
    if (thread_index() == 0) cursor->next = turn + 1;
    Vector log_p, p;
    log_softmax(batch, logits + trace * batch.width, log_p, p);
    scores += ((size_t)turn * batch.traces + trace) * batch.classes;
    EACH_LANE if (class_of(i) < batch.classes) scores[class_of(i)] = log_p.lane[i];
}

// A block takes `share` scored traces, and a thread sums one candidate's lead over the truth, and its square.
KERNEL leads(Batch scored, u32 share, const u8* candidates, const uint2* picks, const float* scores, float2* parts) {
    u32 candidate = threadIdx.x, end = min(scored.traces, (blockIdx.x + 1) * share);
    if (candidate >= scored.candidates) return;
    float2 sums = {0, 0};
#pragma unroll 8
    for (size_t trace = blockIdx.x * share; trace < end; trace++) {
        const u8* classes = candidates + (size_t)picks[trace].x * scored.candidates;
        const float* row = scores + trace * scored.classes;
        float lead = row[classes[candidate]] - (candidate ? row[classes[0]] : 0);
        sums.x += lead, sums.y += lead * lead;
    }
    parts[blockIdx.x * scored.candidates + candidate] = sums;
}
