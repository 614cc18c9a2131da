// Dense layers and convolutions: one tensor-core product, with the bias, the activation and the
// windows of a convolution fused into it. Factors are bfloat16 and sums are float.

// A block of four warps makes a 128 x 64 tile, each warp 32 of its rows.
constexpr int TILE_ROWS = 128, TILE_COLUMNS = 64, DEPTH = 32, STAGES = 3, PRODUCT_THREADS = 128;
// Eight values of padding on each line keep `ldmatrix` off bank conflicts.
constexpr int LEFT_TILE = TILE_ROWS * (DEPTH + 8), STAGE = LEFT_TILE + TILE_COLUMNS * (DEPTH + 8);

struct Affine { int rows, inputs, outputs; Windows windows; };

// An input that is always 1, whose weight gradient is the bias's.
__device__ uint4 ONE_THEN_ZEROS = {0x3f80, 0, 0, 0};

// Starts copying OUTER x DEPTH values of a factor. `source(outer, k)` points at eight of them that
// run along k if ALONG_K, else along the outer axis; null stands for zeros.
template <int OUTER, bool ALONG_K, class Source>
INLINE void fetch(u32 tile, int first, int end, int first_k, int end_k, Source source) {
    constexpr int WIDTH = ALONG_K ? DEPTH : OUTER;
#pragma unroll
    for (int turn = 0; turn < OUTER * DEPTH / 8 / PRODUCT_THREADS; turn++) {
        int line = threadIdx.x / (WIDTH / 8) + turn * (PRODUCT_THREADS * 8 / WIDTH), along = threadIdx.x % (WIDTH / 8) * 8;
        int outer = first + (ALONG_K ? line : along), k = first_k + (ALONG_K ? along : line);
        const void* from = outer < end && k < end_k ? source(outer, k) : nullptr;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(tile + 2 * (line * (WIDTH + 8) + along)),
                     "l"(from ? from : &ONE_THEN_ZEROS), "r"(from ? 16 : 0) : "memory");
    }
}

// Loads 16 x 16 values as four 8 x 8 fragments: the outer axis's two halves, then again for k's second half.
template <int OUTER, bool ALONG_K>
INLINE void fragments(u32 (&into)[4], u32 tile, int outer, int k) {
    int line = threadIdx.x % 8;
    outer += threadIdx.x & 8;
    k += (threadIdx.x & 16) / 2;
    if constexpr (ALONG_K)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(into[0]), "=r"(into[1]), "=r"(into[2]), "=r"(into[3])
                     : "r"(tile + 2 * ((outer + line) * (DEPTH + 8) + k)) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(into[0]), "=r"(into[1]), "=r"(into[2]), "=r"(into[3])
                     : "r"(tile + 2 * ((k + line) * (OUTER + 8) + outer)) : "memory");
}

INLINE void multiply_add(float (&sums)[4], const u32 (&left)[4], u32 right_low, u32 right_high) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right_low), "r"(right_high));
}

INLINE int tiles(int rows, int columns) {
    return ((rows + TILE_ROWS - 1) / TILE_ROWS) * ((columns + TILE_COLUMNS - 1) / TILE_COLUMNS);
}

// One tile of the sum over k of left(row, k) * right(column, k). `finish` gets two neighbouring results at a time.
template <bool LEFT_ALONG_K, bool RIGHT_ALONG_K, class Left, class Right, class Finish>
INLINE void product(bf16* stages, int tile, int rows, int columns, int first_k, int end_k, Left left, Right right, Finish finish) {
    int across = (columns + TILE_COLUMNS - 1) / TILE_COLUMNS;
    int top = tile / across * TILE_ROWS, edge = tile % across * TILE_COLUMNS, warp_top = threadIdx.x / 32 * 32;
    u32 shared = __cvta_generic_to_shared(stages);
    auto start = [&](int stage, int k) {
        if (k < end_k) {
            fetch<TILE_ROWS, LEFT_ALONG_K>(shared + 2 * stage * STAGE, top, rows, k, end_k, left);
            fetch<TILE_COLUMNS, RIGHT_ALONG_K>(shared + 2 * (stage * STAGE + LEFT_TILE), edge, columns, k, end_k, right);
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    };
    float sums[2][TILE_COLUMNS / 8][4] = {};
#pragma unroll
    for (int stage = 0; stage < STAGES - 1; stage++) start(stage, first_k + stage * DEPTH);
    for (int k = first_k, stage = 0; k < end_k; k += DEPTH, stage = stage == STAGES - 1 ? 0 : stage + 1) {
        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
        __syncthreads();
        start(stage == 0 ? STAGES - 1 : stage - 1, k + (STAGES - 1) * DEPTH);
        if (top + warp_top >= rows) continue;
        u32 left_tile = shared + 2 * stage * STAGE, a[2][2][4];
#pragma unroll
        for (int part = 0; part < 4; part++)
            fragments<TILE_ROWS, LEFT_ALONG_K>(a[part / 2][part % 2], left_tile, warp_top + part % 2 * 16, part / 2 * 16);
#pragma unroll
        for (int side = 0; side < TILE_COLUMNS; side += 32) {
            if (edge + side >= columns) break;
#pragma unroll
            for (int part = 0; part < 4; part++) {
                int column = side + part % 2 * 16;
                u32 b[4];
                fragments<TILE_COLUMNS, RIGHT_ALONG_K>(b, left_tile + 2 * LEFT_TILE, column, part / 2 * 16);
#pragma unroll
                for (int half = 0; half < 2; half++) {
                    multiply_add(sums[half][column / 8], a[part / 2][half], b[0], b[2]);
                    multiply_add(sums[half][column / 8 + 1], a[part / 2][half], b[1], b[3]);
                }
            }
        }
    }
#pragma unroll
    for (int across = 0; across < TILE_COLUMNS / 8; across++) {
        int column = edge + across * 8 + threadIdx.x % 4 * 2;
        if (column >= columns) break;
#pragma unroll
        for (int down = 0; down < 4; down++) {
            int row = top + warp_top + down * 8 + threadIdx.x % 32 / 4;
            if (row < rows) finish(row, column, sums[down / 2][across][down % 2 * 2], sums[down / 2][across][down % 2 * 2 + 1]);
        }
    }
}

template <bool WINDOWED>
INLINE const void* input_at(const Affine& layer, const bf16* input, u32 row, int column) {
    if (!WINDOWED) return input + row * layer.inputs + column;
    const Windows& windows = layer.windows;
    u32 trace = row / (u32)windows.count, size = windows.length * windows.channels;
    u32 at = window_start(windows, row - trace * windows.count) * windows.channels + column;
    return at < size ? input + trace * size + at : nullptr;
}

// With no activation the outputs are the logits, which stay float.
template <bool WINDOWED>
INLINE void forward(const Affine& layer, int activation, const bf16* input, const bf16* weights, const float* bias, void* output) {
    __shared__ __align__(16) bf16 stages[STAGES * STAGE];
    product<true, false>(
        stages, blockIdx.x, layer.rows, layer.outputs, 0, layer.inputs,
        [&](int row, int k) { return input_at<WINDOWED>(layer, input, row, k); },
        [&](int column, int k) -> const void* { return weights + k * layer.outputs + column; },
        [&](int row, int column, float x, float y) {
            float2 offsets = __ldg((const float2*)(bias + column));
            u32 pair = (u32)(row * layer.outputs + column) / 2;
            x += offsets.x, y += offsets.y;
            if (activation == IDENTITY) ((float2*)output)[pair] = make_float2(x, y);
            else ((u32*)output)[pair] = pack(activate(activation, x), activate(activation, y));
        });
}

// The first blocks make the parameters' gradient, in parts of `share` rows. The rest make the input's.
template <bool WINDOWED>
INLINE void backward(const Affine& layer, int activation, int share, const bf16* input, const bf16* weights,
                     const bf16* above, float* parts, bf16* below) {
    __shared__ __align__(16) bf16 stages[STAGES * STAGE];
    const Windows& windows = layer.windows;
    int each = tiles(layer.inputs + 1, layer.outputs), part = blockIdx.x / each, count = (layer.rows + share - 1) / share;
    if (part < count) {
        float* gradients = parts + (size_t)part * (layer.inputs + 1) * layer.outputs;
        return product<false, false>(
            stages, blockIdx.x % each, layer.inputs + 1, layer.outputs, part * share, min(layer.rows, (part + 1) * share),
            [&](int column, int row) -> const void* {
                return column == layer.inputs ? &ONE_THEN_ZEROS : input_at<WINDOWED>(layer, input, row, column);
            },
            [&](int column, int row) -> const void* { return above + row * layer.outputs + column; },
            [&](int row, int column, float x, float y) { *(float2*)(gradients + row * layer.outputs + column) = make_float2(x, y); });
    }
    // A position's gradient sums, over taps and filters, that of each window which held it.
    int rows = WINDOWED ? layer.rows / windows.count * windows.length : layer.rows, columns = WINDOWED ? windows.channels : layer.inputs;
    u32 outputs = layer.outputs;
    product<true, true>(
        stages, blockIdx.x - count * each, rows, columns, 0, WINDOWED ? windows.taps * outputs : outputs,
        [&](u32 row, u32 k) -> const void* {
            if (!WINDOWED) return above + row * outputs + k;
            u32 trace = row / (u32)windows.length, tap = k / outputs;
            int start = row - trace * windows.length + windows.left - tap;
            u32 group = (u32)start / (u32)windows.step, within = start - group * windows.step, window = group * windows.run + within;
            bool exists = start >= 0 && within < windows.run && window < windows.count;
            return exists ? above + (trace * windows.count + window) * outputs + (k - tap * outputs) : nullptr;
        },
        [&](u32 column, u32 k) -> const void* {
            u32 tap = WINDOWED ? k / outputs : 0;
            return weights + (tap * columns + column) * outputs + (k - tap * outputs);
        },
        [&](int row, int column, float x, float y) {
            u32 at = (u32)(row * columns + column) / 2, pair = activation == IDENTITY ? 0 : __ldg((const u32*)input + at);
            ((u32*)below)[at] = pack(x * slope_at(activation, low_half(pair)), y * slope_at(activation, high_half(pair)));
        });
}

#define AFFINE_KERNELS(NAME, WINDOWED)                                                                             \
    KERNEL __launch_bounds__(PRODUCT_THREADS, 4) NAME##_forward(                                                   \
        Affine layer, int activation, const bf16* input, const bf16* weights, const float* bias, void* output) {   \
        forward<WINDOWED>(layer, activation, input, weights, bias, output);                                        \
    }                                                                                                              \
    KERNEL __launch_bounds__(PRODUCT_THREADS, 4) NAME##_backward(Affine layer, int activation, int share,          \
        const bf16* input, const bf16* weights, const bf16* above, float* parts, bf16* below) {                    \
        backward<WINDOWED>(layer, activation, share, input, weights, above, parts, below);                         \
    }

AFFINE_KERNELS(dense, false)
AFFINE_KERNELS(convolution, true)

KERNEL sum_parts(u32 size, u32 count, const float* parts, float* sums) {
    u32 at = thread_index();
    if (at >= size) return;
    float sum = 0;
#pragma unroll 8
    for (size_t part = 0; part < count; part++) sum += parts[part * size + at];
    sums[at] = sum;
}
