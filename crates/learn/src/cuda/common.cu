// What all the kernels share. Tensors are bfloat16 and are moved eight values, 16 bytes, at a time.

typedef unsigned int u32;
typedef unsigned char u8;
typedef unsigned short bf16;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__

// The threads of a block, in all but the matrix products.
constexpr int THREADS = 256;
constexpr float SELU_SCALE = 1.050701f;
constexpr float SELU_FLOOR = 1.7580993f;

enum Activation { IDENTITY, RELU, TANH, ELU, SELU };

struct Windows { int length, channels, count, run, step, taps, left; };

// Where a replayed graph has got to. `next` is read only by the first kernel of a pass, which copies it to `current`.
struct Cursor { u32 next; float loss; u32 current, steps; };

struct Vector { float lane[8]; };

INLINE u32 thread_index() { return blockIdx.x * THREADS + threadIdx.x; }

INLINE u32 pack(float low, float high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

INLINE float low_half(u32 pair) { return __uint_as_float(pair << 16); }
INLINE float high_half(u32 pair) { return __uint_as_float(pair & 0xffff0000u); }

INLINE Vector load(const uint4* from) {
    uint4 v = *from;
    return {{low_half(v.x), high_half(v.x), low_half(v.y), high_half(v.y),
             low_half(v.z), high_half(v.z), low_half(v.w), high_half(v.w)}};
}

INLINE void store(uint4* to, const Vector& v) {
    *to = make_uint4(pack(v.lane[0], v.lane[1]), pack(v.lane[2], v.lane[3]),
                     pack(v.lane[4], v.lane[5]), pack(v.lane[6], v.lane[7]));
}

#define EACH_LANE _Pragma("unroll") for (int i = 0; i < 8; i++)

INLINE float activate(int activation, float x) {
    if (activation == IDENTITY) return x;
    if (activation == RELU) return x < 0 ? 0 : x;
    if (activation == TANH) return 1 - __fdividef(2, __expf(2 * x) + 1);
    float scale = activation == SELU ? SELU_SCALE : 1, floor = activation == SELU ? SELU_FLOOR : 1;
    return x > 0 ? scale * x : floor * (__expf(x) - 1);
}

// An activation's slope, from its output.
INLINE float slope_at(int activation, float y) {
    if (activation == IDENTITY) return 1;
    if (activation == RELU) return y > 0;
    if (activation == TANH) return 1 - y * y;
    return activation == SELU ? (y > 0 ? SELU_SCALE : y + SELU_FLOOR) : (y > 0 ? 1 : y + 1);
}

INLINE int window_start(const Windows& windows, u32 window) {
    u32 group = window / (u32)windows.run;
    return (int)(window + group * (windows.step - windows.run)) - windows.left;
}

INLINE float warp_sum(float value) {
    for (int distance = 16; distance; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

// Every sum in these kernels is taken in a fixed order, so that one seed gives one result.
INLINE float block_sum(float value) {
    __shared__ float warps[THREADS / 32];
    value = warp_sum(value);
    __syncthreads();
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    float sum = 0;
    for (int warp = 0; warp < THREADS / 32; warp++) sum += warps[warp];
    return sum;
}
