// The tile scheduler: which output tile, batch and range of k each work tile stands for.

#pragma once

#include "kernels/cuda/common.cuh"

struct WorkTile {
  int tile_m, tile_n;
  int split, batch;
  int first_step, steps;
};

// `part` is the caller's rank among the `parts` blocks of a cluster that split the tile's k.
INLINE WorkTile FindWorkTile(const Schedule& schedule, u32 index, u32 part = 0, u32 parts = 1) {
  const u32 tiles = schedule.tiles_m * schedule.tiles_n;
  const u32 tile = index % tiles, slice = index / tiles;
  const u32 band = schedule.group_m * schedule.tiles_n;
  const u32 top = tile / band * schedule.group_m;
  const u32 height = min(schedule.group_m, schedule.tiles_m - static_cast<int>(top));

  WorkTile work;
  work.tile_m = top + tile % band % height;
  work.tile_n = tile % band / height;
  work.split = slice % schedule.splits;
  work.batch = slice / schedule.splits;

  const u32 shares = schedule.splits * parts, share = work.split * parts + part;
  const u32 each = schedule.steps / shares, spare = schedule.steps % shares;
  work.first_step = share * each + min(share, spare);
  work.steps = each + (share < spare);
  return work;
}

// Walks through the operands' batches and k, over the steps of a work tile.
struct KIterator {
  INLINE KIterator(const Schedule& schedule, const WorkTile& work)
      : batch(work.batch + work.first_step / schedule.steps_per_batch),
        k(work.first_step % schedule.steps_per_batch * BLOCK_K) {}

  INLINE void Advance(const Schedule& schedule) {
    k += BLOCK_K;
    if (k >= schedule.k) {
      k = 0;
      ++batch;
    }
  }

  int batch, k;
};
