// The vector operations that frames need, for NEON, SSE2 and any other CPU. All are little-endian.
#ifndef CROSSDEPLOY_API_IMAGE_SIMD_H_
#define CROSSDEPLOY_API_IMAGE_SIMD_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#if defined(__ARM_NEON)
#include <arm_neon.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace crossdeploy::image {

inline constexpr int kLanes = 16;

using Bytes = uint8_t __attribute__((vector_size(16)));
using Shorts = int16_t __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
using Floats = float __attribute__((vector_size(16)));

inline Bytes Load(const uint8_t* from) {
  Bytes bytes;
  std::memcpy(&bytes, from, sizeof bytes);
  return bytes;
}

inline void Store(uint8_t* to, Bytes bytes) { std::memcpy(to, &bytes, sizeof bytes); }

// ZipLow and ZipHigh interleave the first or the second halves of two vectors.
// Evens takes every other byte of two vectors.
// MultiplyHigh gives (a * b) >> 16.
// Narrow joins two vectors into one of a smaller type, and clamps to that type's range.
// AddProducts adds a * weights[0] + b * weights[1] to sixteen sums.
#if defined(__ARM_NEON)

inline Bytes ZipLow(Bytes a, Bytes b) {
  return Bytes(vzipq_u8(uint8x16_t(a), uint8x16_t(b)).val[0]);
}
inline Bytes ZipHigh(Bytes a, Bytes b) {
  return Bytes(vzipq_u8(uint8x16_t(a), uint8x16_t(b)).val[1]);
}
inline Bytes Evens(Bytes a, Bytes b) {
  return Bytes(vuzpq_u8(uint8x16_t(a), uint8x16_t(b)).val[0]);
}
inline Shorts MultiplyHigh(Shorts a, int16_t b) {
  return Shorts(vqdmulhq_n_s16(int16x8_t(a), b)) >> 1;
}
inline Bytes Narrow(Shorts a, Shorts b) {
  return Bytes(vcombine_u8(vqmovun_s16(int16x8_t(a)), vqmovun_s16(int16x8_t(b))));
}
inline Shorts Narrow(Ints a, Ints b) {
  return Shorts(vcombine_s16(vqmovn_s32(int32x4_t(a)), vqmovn_s32(int32x4_t(b))));
}
inline void AddProducts(Ints (&sums)[4], Bytes a, Bytes b, const int16_t* weights) {
  const auto add = [](Ints* eight, uint8x8_t bytes, int16_t weight) {
    const int16x8_t wide = vreinterpretq_s16_u16(vmovl_u8(bytes));
    eight[0] = Ints(vmlal_n_s16(int32x4_t(eight[0]), vget_low_s16(wide), weight));
    eight[1] = Ints(vmlal_n_s16(int32x4_t(eight[1]), vget_high_s16(wide), weight));
  };
  add(sums, vget_low_u8(uint8x16_t(a)), weights[0]);
  add(sums + 2, vget_high_u8(uint8x16_t(a)), weights[0]);
  add(sums, vget_low_u8(uint8x16_t(b)), weights[1]);
  add(sums + 2, vget_high_u8(uint8x16_t(b)), weights[1]);
}

#elif defined(__SSE2__)

inline Bytes ZipLow(Bytes a, Bytes b) { return Bytes(_mm_unpacklo_epi8(__m128i(a), __m128i(b))); }
inline Bytes ZipHigh(Bytes a, Bytes b) { return Bytes(_mm_unpackhi_epi8(__m128i(a), __m128i(b))); }
inline Shorts MultiplyHigh(Shorts a, int16_t b) {
  return Shorts(_mm_mulhi_epi16(__m128i(a), _mm_set1_epi16(b)));
}
inline Bytes Narrow(Shorts a, Shorts b) { return Bytes(_mm_packus_epi16(__m128i(a), __m128i(b))); }
inline Shorts Narrow(Ints a, Ints b) { return Shorts(_mm_packs_epi32(__m128i(a), __m128i(b))); }
inline Bytes Evens(Bytes a, Bytes b) { return Narrow(Shorts(a) & 0xff, Shorts(b) & 0xff); }
inline void AddProducts(Ints (&sums)[4], Bytes a, Bytes b, const int16_t* weights) {
  int32_t both;
  std::memcpy(&both, weights, sizeof both);
  const auto add = [&](Ints* eight, Bytes pairs) {
    eight[0] += Ints(_mm_madd_epi16(__m128i(ZipLow(pairs, Bytes{})), _mm_set1_epi32(both)));
    eight[1] += Ints(_mm_madd_epi16(__m128i(ZipHigh(pairs, Bytes{})), _mm_set1_epi32(both)));
  };
  add(sums, ZipLow(a, b));
  add(sums + 2, ZipHigh(a, b));
}

#else

inline Bytes ZipLow(Bytes a, Bytes b) {
  Bytes result{};
  for (int i = 0; i < 16; ++i) result[i] = i % 2 == 0 ? a[i / 2] : b[i / 2];
  return result;
}
inline Bytes ZipHigh(Bytes a, Bytes b) {
  Bytes result{};
  for (int i = 0; i < 16; ++i) result[i] = i % 2 == 0 ? a[8 + i / 2] : b[8 + i / 2];
  return result;
}
inline Bytes Evens(Bytes a, Bytes b) {
  Bytes result{};
  for (int i = 0; i < 16; ++i) result[i] = i < 8 ? a[2 * i] : b[2 * i - 16];
  return result;
}
inline Shorts MultiplyHigh(Shorts a, int16_t b) {
  for (int i = 0; i < 8; ++i) a[i] = a[i] * b >> 16;
  return a;
}
inline Bytes Narrow(Shorts a, Shorts b) {
  Bytes result{};
  for (int i = 0; i < 16; ++i) result[i] = std::clamp<int>(i < 8 ? a[i] : b[i - 8], 0, 255);
  return result;
}
inline Shorts Narrow(Ints a, Ints b) {
  Shorts result{};
  for (int i = 0; i < 8; ++i) result[i] = std::clamp<int>(i < 4 ? a[i] : b[i - 4], -32768, 32767);
  return result;
}
inline void AddProducts(Ints (&sums)[4], Bytes a, Bytes b, const int16_t* weights) {
  for (int i = 0; i < 16; ++i) sums[i / 4][i % 4] += a[i] * weights[0] + b[i] * weights[1];
}

#endif

// Mirrors 16 by 16 bytes in their diagonal. `row(i)` gives each row, and `put(i, bytes)` takes each
// column. Unrolled, the block stays in registers.
template <typename Row, typename Put>
[[gnu::always_inline]] inline void Transpose(Row row, Put put) {
  Bytes block[kLanes], next[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) block[i] = row(i);
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      next[2 * i] = ZipLow(block[i], block[i + 8]);
      next[2 * i + 1] = ZipHigh(block[i], block[i + 8]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) block[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) put(i, block[i]);
}

}  // namespace crossdeploy::image

#endif  // CROSSDEPLOY_API_IMAGE_SIMD_H_
