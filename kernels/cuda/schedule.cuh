// Which part of a product each piece of work is.

#pragma once

#include "common.cuh"

struct Piece {
  int tile_m, tile_n;
  int split, batch;
  int first_step, steps;
};

// `part` is the caller's place among the `parts` blocks of a cluster that share the piece's sum.
INLINE Piece FindPiece(const Schedule& schedule, u32 index, u32 part = 0, u32 parts = 1) {
  const u32 tiles = schedule.tiles_m * schedule.tiles_n;
  const u32 tile = index % tiles, plane = index / tiles;
  const u32 band = schedule.group_m * schedule.tiles_n;
  const u32 top = tile / band * schedule.group_m;
  const u32 height = min(schedule.group_m, schedule.tiles_m - static_cast<int>(top));

  Piece piece;
  piece.tile_m = top + tile % band % height;
  piece.tile_n = tile % band / height;
  piece.split = plane % schedule.splits;
  piece.batch = plane / schedule.splits;

  const u32 shares = schedule.splits * parts, share = piece.split * parts + part;
  const u32 each = schedule.steps / shares, spare = schedule.steps % shares;
  piece.first_step = share * each + min(share, spare);
  piece.steps = each + (share < spare);
  return piece;
}

// Walks through the operands' batches and k, over the steps of a piece.
struct Cursor {
  INLINE Cursor(const Schedule& schedule, const Piece& piece)
      : batch(piece.batch + piece.first_step / schedule.steps_per_batch),
        k(piece.first_step % schedule.steps_per_batch * BLOCK_K) {}

  INLINE void Advance(const Schedule& schedule) {
    k += BLOCK_K;
    if (k >= schedule.k) {
      k = 0;
      ++batch;
    }
  }

  int batch, k;
};
