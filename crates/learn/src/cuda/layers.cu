// Gathering, pooling, batch normalisation and the optimiser. A thread makes one vector unless it says otherwise.

// `bytes` gives the samples' type: int8, int16 or float. Also notes each trace's row for the loss.
KERNEL gather(u32 vectors, Windows windows, u32 batch, int bytes, float limit, const void* values, const float* scaling,
              const uint2* picks, Cursor* cursor, u32* rows, uint4* output) {
    u32 at = thread_index(), width = (windows.taps + 7) / 8, each = width * windows.count;
    if (at >= vectors) return;
    u32 trace = at / each, within = at % each, turn = cursor->next;
    uint2 pick = picks[(size_t)turn * batch + trace];
    if (at == 0) cursor->current = turn;
    if (within == 0) rows[trace] = pick.x;
    int tap = within % width * 8, start = window_start(windows, within / width);
    Vector scaled;
    EACH_LANE {
        int sample = start + tap + i;
        scaled.lane[i] = 0;
        if (tap + i >= windows.taps || sample < 0 || sample >= windows.length) continue;
        size_t from = (size_t)pick.x * windows.length + min(max(sample - (int)pick.y, 0), windows.length - 1);
        float value = bytes == 1 ? ((const signed char*)values)[from] : bytes == 2 ? ((const short*)values)[from] : ((const float*)values)[from];
        float standard = (value - scaling[sample]) * scaling[windows.length + sample];
        if (isfinite(value)) scaled.lane[i] = fminf(fmaxf(standard, -limit), limit);
    }
    store(output + at, scaled);
}

// `width` is the vectors at each position.
struct Pool { u32 length, count, width, size, stride, max; };

KERNEL pool_forward(u32 vectors, Pool layer, const uint4* input, uint4* output) {
    u32 at = thread_index(), window = at / layer.width;
    if (at >= vectors) return;
    input += (window / layer.count * layer.length + window % layer.count * layer.stride) * layer.width + at % layer.width;
    Vector pooled = load(input);
    for (u32 tap = 1; tap < layer.size; tap++) {
        Vector next = load(input + tap * layer.width);
        EACH_LANE pooled.lane[i] = layer.max ? fmaxf(pooled.lane[i], next.lane[i]) : pooled.lane[i] + next.lane[i];
    }
    float share = layer.max ? 1 : 1.0f / layer.size;
    EACH_LANE pooled.lane[i] *= share;
    store(output + at, pooled);
}

KERNEL pool_backward(u32 vectors, Pool layer, int activation, const uint4* input, const uint4* output, const uint4* above, uint4* below) {
    u32 at = thread_index(), row = at / layer.width, position = row % layer.length;
    if (at >= vectors) return;
    Vector own = load(input + at), sum = {};
    u32 first = position < layer.size ? 0 : (position - layer.size) / layer.stride + 1;
    for (u32 window = first; window < layer.count && window * layer.stride <= position; window++) {
        u32 pooled = (row / layer.length * layer.count + window) * layer.width + at % layer.width;
        Vector gradient = load(above + pooled);
        if (layer.max) {
            // The first of equal maxima takes the whole gradient.
            Vector top = load(output + pooled);
            EACH_LANE if (own.lane[i] != top.lane[i]) gradient.lane[i] = 0;
            for (u32 back = position - window * layer.stride; back; back--) {
                Vector earlier = load(input + (at - back * layer.width));
                EACH_LANE if (earlier.lane[i] == top.lane[i]) gradient.lane[i] = 0;
            }
        }
        EACH_LANE sum.lane[i] += gradient.lane[i];
    }
    float share = layer.max ? 1 : 1.0f / layer.size;
    EACH_LANE sum.lane[i] *= share * slope_at(activation, own.lane[i]);
    store(below + at, sum);
}

struct Normalise { u32 rows, channels, parts; };

// A block sums `left` and `left * right` over one part of the rows, for eight channels.
KERNEL column_sums(Normalise layer, const uint4* left, const uint4* right, float2* parts) {
    u32 width = layer.channels / 8, column = blockIdx.x % width, part = blockIdx.x / width;
    Vector sums = {}, products = {};
    for (u32 row = part * THREADS + threadIdx.x; row < layer.rows; row += layer.parts * THREADS) {
        Vector a = load(left + row * width + column), b = load(right + row * width + column);
        EACH_LANE sums.lane[i] += a.lane[i], products.lane[i] += a.lane[i] * b.lane[i];
    }
    EACH_LANE {
        float sum = block_sum(sums.lane[i]), product = block_sum(products.lane[i]);
        if (threadIdx.x == 0) parts[part * layer.channels + column * 8 + i] = make_float2(sum, product);
    }
}

INLINE double2 channel_sums(const Normalise& layer, const float2* parts, u32 channel) {
    double2 sums = {0, 0};
    for (u32 part = 0; part < layer.parts; part++) {
        float2 more = parts[part * layer.channels + channel];
        sums.x += more.x, sums.y += more.y;
    }
    return sums;
}

// A thread turns one channel's sums into the terms of `combine`. `standards` keeps its mean and factor.
KERNEL normalise_forward(Normalise layer, int training, float epsilon, float momentum, const float2* parts,
                         float* parameters, float2* standards, float4* terms) {
    u32 channel = thread_index();
    if (channel >= layer.channels) return;
    float *running_mean = parameters + 2 * layer.channels + channel, *running_variance = running_mean + layer.channels;
    float mean = *running_mean, variance = *running_variance;
    if (training) {
        double2 sums = channel_sums(layer, parts, channel);
        double count = layer.rows, centre = sums.x / count;
        mean = centre, variance = fmax(sums.y / count - centre * centre, 0.0);
        *running_mean += momentum * (mean - *running_mean);
        *running_variance += momentum * ((float)(variance * count / fmax(count - 1, 1.0)) - *running_variance);
    }
    float factor = rsqrtf(variance + epsilon), scale = parameters[channel] * factor;
    standards[channel] = make_float2(mean, factor);
    terms[channel] = make_float4(scale, 0, parameters[layer.channels + channel] - scale * mean, 0);
}

KERNEL normalise_backward(Normalise layer, const float2* parts, const float* parameters, const float2* standards,
                          float* gradients, float4* terms) {
    u32 channel = thread_index();
    if (channel >= layer.channels) return;
    double2 sums = channel_sums(layer, parts, channel);
    float mean = standards[channel].x, factor = standards[channel].y;
    float of_scale = (float)(sums.y - mean * sums.x) * factor, of_shift = sums.x;
    gradients[channel] = of_scale, gradients[layer.channels + channel] = of_shift;
    float scale = parameters[channel] * factor, slope = -scale * factor * of_scale / layer.rows;
    terms[channel] = make_float4(scale, slope, -scale * of_shift / layer.rows - slope * mean, 0);
}

// (a * left + b * right + c) times the slope of the activation that made `right`, with a, b, c by channel.
KERNEL combine(u32 vectors, u32 channels, int activation, const float4* terms, const uint4* left, const uint4* right, uint4* output) {
    u32 at = thread_index();
    if (at >= vectors) return;
    Vector a = load(left + at), b = load(right + at);
    terms += at % (channels / 8) * 8;
    EACH_LANE {
        float4 term = terms[i];
        a.lane[i] = (term.x * a.lane[i] + term.y * b.lane[i] + term.z) * slope_at(activation, b.lane[i]);
    }
    store(output + at, a);
}

// A thread makes the bfloat16 copy of four parameters.
KERNEL narrow(u32 quads, const float4* parameters, uint2* weights) {
    u32 at = thread_index();
    if (at >= quads) return;
    float4 values = parameters[at];
    weights[at] = make_uint2(pack(values.x, values.y), pack(values.z, values.w));
}

// A thread steps four parameters. A `mean_decay` of 0 is RMSprop, which keeps no means.
KERNEL update(u32 quads, float rate, float mean_decay, float square_decay, float epsilon, const Cursor* cursor,
              const float4* gradients, float4* means, float4* squares, float4* parameters, uint2* weights) {
    u32 at = thread_index();
    if (at >= quads) return;
    float4 gradient = gradients[at], square = squares[at], parameter = parameters[at], mean = {0, 0, 0, 0};
    float unbias = 1;
    if (mean_decay > 0) {
        mean = means[at];
        float steps = cursor->steps;
        rate /= -expm1f(steps * logf(mean_decay));
        unbias = rsqrtf(-expm1f(steps * logf(square_decay)));
    }
    auto step = [&](float gradient, float& mean, float& square, float& parameter) {
        mean = mean_decay * mean + (1 - mean_decay) * gradient;
        square = square_decay * square + (1 - square_decay) * gradient * gradient;
        parameter -= rate * __fdividef(mean, sqrtf(square) * unbias + epsilon);
    };
    step(gradient.x, mean.x, square.x, parameter.x);
    step(gradient.y, mean.y, square.y, parameter.y);
    step(gradient.z, mean.z, square.z, parameter.z);
    step(gradient.w, mean.w, square.w, parameter.w);
    if (mean_decay > 0) means[at] = mean;
    squares[at] = square, parameters[at] = parameter;
    weights[at] = make_uint2(pack(parameter.x, parameter.y), pack(parameter.z, parameter.w));
}
