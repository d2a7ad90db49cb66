// Hopper's mbarriers, clusters and tensor memory accelerator (TMA). Shared memory is addressed by byte offsets, as in
// simt.hpp.
#pragma once

#include <cuda.h>

#include <cstdint>

#include <halftile/kernel/arch/early_launch.hpp>

namespace halftile::kernel::detail::sm90 {

using cuda_detail::shared_address;

inline constexpr int kMaxSharedBytes = 227 * 1024;
inline constexpr int kWarpgroupThreads = 128;

/// A launch in clusters of `cluster_blocks`. With `uses_pdl`, the kernel may start early, as from `launch_early`.
template <class Kernel>
void launch_clusters(const Kernel& kernel, Grid grid, void* stream, int cluster_blocks, bool uses_pdl = true) {
  cudaLaunchAttribute attributes[2] = {cuda_detail::kEarly, {.id = cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = uses_pdl ? 1 : 0;
  attributes[1].val.clusterDim = {static_cast<unsigned>(cluster_blocks), 1, 1};
  cuda_detail::launch(kernel, grid, stream, kMaxSharedBytes, {attributes, cluster_blocks > 1 ? 2U : 1U});
}

HALFTILE_DEVICE int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

/// The address of an offset in the shared memory of a block of this cluster.
HALFTILE_DEVICE std::uint32_t cluster_address(int offset, int rank) {
  std::uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(offset)), "r"(rank));
  return address;
}

/// The halves of a barrier over all threads of the cluster. It orders only the initialisation of mbarriers.
HALFTILE_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
HALFTILE_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// A barrier over some of a block's warps. `barrier()` uses number 0.
HALFTILE_DEVICE void named_barrier(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

/// Counts towards a named barrier without waiting at it.
HALFTILE_DEVICE void named_arrive(int number, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

HALFTILE_DEVICE void warp_barrier() { __syncwarp(); }

HALFTILE_DEVICE int lane_index() { return thread_index() & 31; }
HALFTILE_DEVICE int warpgroup_thread() { return thread_index() & (kWarpgroupThreads - 1); }

/// The same in all lanes, in a way that lets the compiler keep what follows from it in uniform registers.
HALFTILE_DEVICE int warp_index() { return __shfl_sync(~0U, thread_index() >> 5, 0); }

/// Keeps a value in a register. ptxas would read the thread's index anew in a loop, and wait for it.
HALFTILE_DEVICE int opaque(int value) { return __shfl_sync(~0U, value, lane_index()); }

/// True in one lane of a converged warp.
HALFTILE_DEVICE bool elect_one() {
  std::uint32_t elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

template <int kRegisters>
HALFTILE_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
HALFTILE_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/// Makes this thread's writes to shared memory visible to TMA.
HALFTILE_DEVICE void async_proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Without a branch, and into one register, so that nothing waits for the load before its use.
HALFTILE_DEVICE std::uint32_t load_word_or_half(const void* from, bool is_word) {
  std::uint32_t bits;
  asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.u32 %0, [%1]; @!p ld.global.u16 %0, [%1];}"
               : "=r"(bits)
               : "l"(from), "r"(static_cast<unsigned>(is_word)));
  return bits;
}

/// Brings a word's sector into L1 without waiting for it, by a copy to 4 spare bytes of shared memory. The thread must
/// commit and wait for its copies before it exits.
HALFTILE_DEVICE void prefetch_to_l1(const void* word, int spare) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(spare)), "l"(word) : "memory");
}

/// A phase completes when its arrivals have come and its expected bytes have landed.
struct Mbarrier {
  static constexpr int kBytes = 8;

  int offset;

  [[nodiscard]] HALFTILE_DEVICE std::uint32_t address() const { return shared_address(offset); }

  HALFTILE_DEVICE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  /// Goes between `init` and the barrier after which others use it.
  static HALFTILE_DEVICE void publish() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

  HALFTILE_DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  HALFTILE_DEVICE void arrive_in(int rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(cluster_address(offset, rank)) : "memory");
  }

  /// Without a branch, which would lengthen the gap between two steps of a main loop.
  HALFTILE_DEVICE void arrive_if(bool condition) const {
    asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(address()),
                 "r"(static_cast<unsigned>(condition))
                 : "memory");
  }

  HALFTILE_DEVICE void arrive_in_if(bool condition, int rank) const {
    asm volatile("{.reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0];}" ::"r"(
                     cluster_address(offset, rank)),
                 "r"(static_cast<unsigned>(condition))
                 : "memory");
  }

  HALFTILE_DEVICE void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  /// Waits for the end of the phase with this parity. On a new barrier, parity 1 has already ended.
  HALFTILE_DEVICE void wait(std::uint32_t parity) const {
    std::uint32_t done;
    do {
      asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                   : "=r"(done)
                   : "r"(address()), "r"(parity)
                   : "memory");
    } while (done == 0);
  }
};

/// Writes 16 bytes into a block of the cluster, and counts them on that block's `landed`.
HALFTILE_DEVICE void store_remote(int offset, int rank, const Chunk<float>& chunk, Mbarrier landed) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
                   cluster_address(offset, rank)),
               "f"(chunk.items[0]), "f"(chunk.items[1]), "f"(chunk.items[2]), "f"(chunk.items[3]),
               "r"(cluster_address(landed.offset, rank))
               : "memory");
}

/// The same for 4 bytes.
HALFTILE_DEVICE void store_remote(int offset, int rank, std::uint32_t word, Mbarrier landed) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(
                   cluster_address(offset, rank)),
               "r"(word), "r"(cluster_address(landed.offset, rank))
               : "memory");
}

/// Options of a load. Each is a variant of its instruction, as no value of an operand means "none": with an explicit
/// `evict_normal`, products that are bound by L2 took a third longer.
struct LoadOptions {
  /// Whether L2 should drop these lines before any others.
  bool evict_first = false;
  /// Whether the bytes go to each block of the cluster with a bit in `receivers`, at the same offset and barrier.
  bool multicast = false;
  std::uint16_t receivers = 0;
};

HALFTILE_DEVICE std::uint64_t evict_first_policy() {
  std::uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

// Loads to `offset` and counts on `landed`, in the variant for `options`. `source` names the operands from %4 on.
#define HALFTILE_TMA_LOAD_AS(kind, source, suffixes, operands, ...)                                                  \
  asm volatile("cp.async.bulk" kind ".shared::cluster.global.mbarrier::complete_tx::bytes" suffixes " [%0], " source \
               ", [%1]" operands ";" ::"r"(shared_address(offset)),                                                  \
               "r"(landed.address()), "h"(options.receivers), "l"(evict_first_policy()), __VA_ARGS__                 \
               : "memory")
#define HALFTILE_TMA_LOAD(kind, source, ...)                                                           \
  if (!options.multicast && !options.evict_first) {                                                    \
    HALFTILE_TMA_LOAD_AS(kind, source, "", "", __VA_ARGS__);                                           \
  } else if (!options.multicast) {                                                                     \
    HALFTILE_TMA_LOAD_AS(kind, source, ".L2::cache_hint", ", %3", __VA_ARGS__);                        \
  } else if (!options.evict_first) {                                                                   \
    HALFTILE_TMA_LOAD_AS(kind, source, ".multicast::cluster", ", %2", __VA_ARGS__);                    \
  } else {                                                                                             \
    HALFTILE_TMA_LOAD_AS(kind, source, ".multicast::cluster.L2::cache_hint", ", %2, %3", __VA_ARGS__); \
  }

/// `from` and `bytes` are multiples of 16.
HALFTILE_DEVICE void tma_prefetch_bytes(const void* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

HALFTILE_DEVICE void tma_load_bytes(int offset, const void* from, int bytes, Mbarrier landed,
                                    LoadOptions options = {}) {
  HALFTILE_TMA_LOAD("", "[%4], %5", "l"(from), "r"(bytes));
}

/// The corner of a box in a three-dimensional tensor map.
struct Corner {
  int inner;
  int outer;
  int plane = 0;
};

HALFTILE_DEVICE void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

HALFTILE_DEVICE void tma_prefetch(const CUtensorMap& map, Corner at) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(at.inner),
               "r"(at.outer), "r"(at.plane));
}

/// What lies outside the tensor arrives as zeros, and counts as bytes.
HALFTILE_DEVICE void tma_load(int offset, const CUtensorMap& map, Corner at, Mbarrier landed,
                              LoadOptions options = {}) {
  HALFTILE_TMA_LOAD(".tensor.3d", "[%4, {%5, %6, %7}]", "l"(&map), "r"(at.inner), "r"(at.outer), "r"(at.plane));
}

#undef HALFTILE_TMA_LOAD
#undef HALFTILE_TMA_LOAD_AS

/// What lies outside the tensor is dropped.
HALFTILE_DEVICE void tma_store(int offset, const CUtensorMap& map, Corner at) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(&map),
               "r"(at.inner), "r"(at.outer), "r"(at.plane), "r"(shared_address(offset))
               : "memory");
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/// Waits until this thread's `tma_store` calls have read their shared memory.
HALFTILE_DEVICE void wait_for_tma_store_reads() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

/// The inverse of `sm80::ldmatrix`.
template <bool kTranspose>
HALFTILE_DEVICE void stmatrix(int offset, const std::uint32_t (&r)[4]) {
  if constexpr (kTranspose) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(offset)),
                 "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(offset)),
                 "r"(r[0]), "r"(r[1]), "r"(r[2]), "r"(r[3])
                 : "memory");
  }
}

}  // namespace halftile::kernel::detail::sm90
