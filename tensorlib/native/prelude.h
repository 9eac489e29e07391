/* SIMD types and the few operations that C's vector extensions lack. LANES is defined before this.
   A boolean lane is a 64-bit mask. No header is included, as parsing one outlasts the compiling. */

typedef unsigned char bool_t;
typedef char *ptr_t;
typedef __INT8_TYPE__ int8_t;
typedef __INT16_TYPE__ int16_t;
typedef __INT32_TYPE__ int32_t;
typedef long long int64_t;
typedef __UINT8_TYPE__ uint8_t;
typedef __UINT16_TYPE__ uint16_t;
typedef __UINT32_TYPE__ uint32_t;
typedef unsigned long long uint64_t;
typedef float float32_t;
typedef double float64_t;

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT
#endif
#define INLINE static inline __attribute__((always_inline, unused))
#define EACH_LANE _Pragma("GCC unroll 8") for (int i = 0; i < LANES; i++)

#define VECTOR(T)                                                                         \
    typedef T##_t T##_v __attribute__((vector_size(LANES * sizeof(T##_t))));              \
    typedef T##_t T##_u __attribute__((vector_size(LANES * sizeof(T##_t)), aligned(1)));  \
    static __attribute__((noinline, unused)) T##_v load_some_##T(ptr_t p, int64_t n) {    \
        T##_v x = {0};                                                                    \
        EACH_LANE if (i < n) x[i] = ((T##_t *)p)[i];                                      \
        return x;                                                                         \
    }                                                                                     \
    static __attribute__((noinline, unused)) void store_some_##T(ptr_t p, T##_v x, int64_t n) { \
        EACH_LANE if (i < n) ((T##_t *)p)[i] = x[i];                                      \
    }

VECTOR(int8) VECTOR(int16) VECTOR(int32) VECTOR(int64)
VECTOR(uint8) VECTOR(uint16) VECTOR(uint32) VECTOR(uint64)
VECTOR(float32) VECTOR(float64)
typedef int64_v bool_v;

#define BY_LANE(name)                                                                          \
    INLINE float32_v name##_float32(float32_v x) { EACH_LANE x[i] = __builtin_##name##f(x[i]); return x; } \
    INLINE float64_v name##_float64(float64_v x) { EACH_LANE x[i] = __builtin_##name(x[i]); return x; }
BY_LANE(sqrt) BY_LANE(floor) BY_LANE(ceil) BY_LANE(trunc) BY_LANE(rint)

INLINE float32_v fabs_float32(float32_v x) { return (float32_v)((uint32_v)x & 0x7FFFFFFF); }
INLINE float64_v fabs_float64(float64_v x) { return (float64_v)((uint64_v)x & (~0ULL >> 1)); }
INLINE float32_v fma_float32(float32_v x, float32_v y, float32_v z) {
    EACH_LANE z[i] = __builtin_fmaf(x[i], y[i], z[i]);
    return z;
}
INLINE float64_v fma_float64(float64_v x, float64_v y, float64_v z) {
    EACH_LANE z[i] = __builtin_fma(x[i], y[i], z[i]);
    return z;
}
INLINE float64_v select_float64(bool_v flag, float64_v x, float64_v y) {
    return (float64_v)((flag & (bool_v)x) | (~flag & (bool_v)y));
}

/* Recent Clangs have these for every processor, and are dropping the built-ins of x86. */
#ifdef __has_builtin
#if __has_builtin(__builtin_elementwise_sqrt) && __has_builtin(__builtin_elementwise_fma) && \
    __has_builtin(__builtin_elementwise_rint)
#define HAS_ELEMENTWISE
#define fma_float64 __builtin_elementwise_fma
#define floor_float64 __builtin_elementwise_floor
#define ceil_float64 __builtin_elementwise_ceil
#define trunc_float64 __builtin_elementwise_trunc
#define rint_float64 __builtin_elementwise_rint
#define sqrt_float64 __builtin_elementwise_sqrt
#endif
#endif

#if LANES == 8 && defined __AVX512F__
/* The last arguments say: all lanes, and the current rounding mode. */
#define FIRST(n) ((n) >= 8 ? 255 : (n) > 0 ? (1 << (n)) - 1 : 0)
#ifndef HAS_ELEMENTWISE
#define fma_float64(x, y, z) __builtin_ia32_vfmaddpd512_mask(x, y, z, 255, 4)
#define ROUND(x, mode) __builtin_ia32_rndscalepd_mask(x, mode, x, 255, 4)
#define floor_float64(x) ROUND(x, 9)
#define ceil_float64(x) ROUND(x, 10)
#define trunc_float64(x) ROUND(x, 11)
#define rint_float64(x) ROUND(x, 8)
#ifndef __clang__
#define sqrt_float64(x) __builtin_ia32_sqrtpd512_mask(x, x, 255, 4)
#endif
#endif
#ifndef __SANITIZE_ADDRESS__
#define load_some_float64(p, n) __builtin_ia32_loadupd512_mask((const double *)(p), (float64_v){0}, FIRST(n))
#define store_some_float64(p, x, n) __builtin_ia32_storeupd512_mask((double *)(p), x, FIRST(n))
#endif
#endif

#if LANES == 4 && defined __AVX2__
#define FIRST(n) ((bool_v){0, 1, 2, 3} < (int64_t)(n))
#ifndef HAS_ELEMENTWISE
#define fma_float64 __builtin_ia32_vfmaddpd256
#define floor_float64(x) __builtin_ia32_roundpd256(x, 9)
#define ceil_float64(x) __builtin_ia32_roundpd256(x, 10)
#define trunc_float64(x) __builtin_ia32_roundpd256(x, 11)
#define rint_float64(x) __builtin_ia32_roundpd256(x, 8)
#ifndef __clang__
#define sqrt_float64 __builtin_ia32_sqrtpd256
#endif
#endif
/* AddressSanitizer does not see the masked instructions, so it gets the plain loops. */
#ifndef __SANITIZE_ADDRESS__
#define load_some_float64(p, n) __builtin_ia32_maskloadpd256((const float64_v *)(p), FIRST(n))
#define store_some_float64(p, x, n) __builtin_ia32_maskstorepd256((float64_v *)(p), FIRST(n), x)
#endif
#endif
