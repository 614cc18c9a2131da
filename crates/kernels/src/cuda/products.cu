// Sums of products of columns, in double precision on the tensor cores.

typedef unsigned int u32;

// A block of eight warps makes 128 x 128 sums, each warp 64 x 32, from DEPTH rows at a time.
constexpr int THREADS = 256, TILE = 128, DEPTH = 8;
// Four values of padding on each line keep the fragments' loads off bank conflicts.
constexpr int PITCH = TILE + 4;

// The types are in the order of `SampleType::ALL`.
__device__ double sample(int type, const void* values, size_t at) {
    switch (type) {
        case 0: return ((const signed char*)values)[at];
        case 1: return ((const unsigned char*)values)[at];
        case 2: return ((const short*)values)[at];
        case 3: return ((const unsigned short*)values)[at];
        case 4: return ((const int*)values)[at];
        case 5: return ((const u32*)values)[at];
        case 6: return ((const long long*)values)[at];
        case 7: return ((const unsigned long long*)values)[at];
        case 8: return ((const float*)values)[at];
        default: return ((const double*)values)[at];
    }
}

// A column of the factors: which stored column it is, if any, and how to standardise it.
struct Column { double stored, centre, scale; };

// A slab is DEPTH rows of the factors, all of one class: `rows` stored ones from `first` on, and then zeros.
struct Slab { u32 first, rows; };

// One class's slabs.
struct Run { u32 label, first, end; };

// A thread writes one column of one slab.
extern "C" __global__ void standardise(u32 slab_count, u32 stored_width, u32 width, int type, int squared, const void* values,
                                       const Slab* slabs, const Column* columns, double* factors) {
    size_t at = (size_t)blockIdx.x * THREADS + threadIdx.x, own = at / width;
    if (own >= slab_count) return;
    Slab slab = slabs[own];
    Column column = columns[at % width];
    for (size_t row = 0; row < DEPTH; row++) {
        double u = 0;
        if (row < slab.rows && column.stored >= 0)
            u = (sample(type, values, (slab.first + row) * stored_width + (size_t)column.stored) - column.centre) * column.scale;
        factors[(own * DEPTH + row) * width + at % width] = squared ? u * u : u;
    }
}

__device__ __forceinline__ void multiply_add(double (&sums)[4], double upper, double lower, double right) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3]) : "d"(upper), "d"(lower), "d"(right));
#else
    for (int half = 0; half < 2; half++)
        asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(sums[2 * half]), "+d"(sums[2 * half + 1]) : "d"(half ? lower : upper), "d"(right));
#endif
}

// A block adds one part of one run's products to that part's own copy of one tile. `tiles` holds each tile's
// first column of the factors on either side.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
accumulate(u32 width, u32 tile_count, u32 parts, const Run* runs, const uint2* tiles, const double* factors, double* totals) {
    __shared__ __align__(16) double stages[2][2][DEPTH][PITCH];
    uint2 corner = tiles[blockIdx.x % tile_count];
    Run run = runs[blockIdx.x / tile_count / parts];
    u32 own = blockIdx.x % (tile_count * parts), first = run.first + own / tile_count;
    if (first >= run.end) return;
    auto fetch = [&](int stage, size_t slab) {
#pragma unroll
        for (int turn = 0; turn < 4; turn++) {
            int side = turn / 2, line = turn % 2 * 4 + threadIdx.x / 64, along = threadIdx.x % 64 * 2;
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((u32)__cvta_generic_to_shared(&stages[stage][side][line][along])),
                         "l"(factors + (slab * DEPTH + line) * width + (side ? corner.y : corner.x) + along) : "memory");
        }
    };
    int top = threadIdx.x / 128 * 64, edge = threadIdx.x / 32 % 4 * 32, group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
    double sums[4][4][4] = {};
    fetch(0, first);
    for (u32 slab = first, stage = 0; slab < run.end; slab += parts, stage ^= 1) {
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncthreads();
        if (slab + parts < run.end) fetch(stage ^ 1, slab + parts);
#pragma unroll
        for (int k = 0; k < DEPTH; k += 4) {
            const double *left = &stages[stage][0][k + member][top + group], *right = &stages[stage][1][k + member][edge + group];
#pragma unroll
            for (int at = 0; at < 16; at++) multiply_add(sums[at / 4][at % 4], left[at / 4 * 16], left[at / 4 * 16 + 8], right[at % 4 * 8]);
        }
    }
    totals += ((size_t)run.label * parts * tile_count + own) * TILE * TILE + (top + group) * TILE + edge + 2 * member;
#pragma unroll
    for (int at = 0; at < 32; at++) {
        int down = at / 8, across = at / 2 % 4, half = at % 2;
        double2* total = (double2*)(totals + (down * 16 + half * 8) * TILE + across * 8);
        *total = make_double2(total->x + sums[down][across][2 * half], total->y + sums[down][across][2 * half + 1]);
    }
}

// A thread sums the parts of one result, counting from `first` in matrices x rows x columns. A symmetric
// product has only the tiles on and above the diagonal, listed column by column.
extern "C" __global__ void collect(size_t first, u32 count, u32 rows, u32 columns, int symmetric, u32 tile_count, u32 parts,
                                   const double* totals, double* results) {
    u32 own = blockIdx.x * THREADS + threadIdx.x;
    if (own >= count) return;
    size_t at = first + own, matrix = at / columns / rows;
    u32 i = at / columns % rows, j = at % columns, row = symmetric ? min(i, j) : i, column = symmetric ? max(i, j) : j;
    size_t across = column / TILE, tile = row / TILE + (symmetric ? across * (across + 1) / 2 : across * ((rows + TILE - 1) / TILE));
    double sum = 0;
    for (u32 part = 0; part < parts; part++)
        sum += totals[(((matrix * parts + part) * tile_count + tile) * TILE + row % TILE) * TILE + column % TILE];
    results[own] = sum;
}
