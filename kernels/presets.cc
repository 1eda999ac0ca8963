#include "kernels/presets.h"

#include <initializer_list>

namespace kerncache {
namespace {

struct Row {
  int block_m, block_n, block_k, group_m, num_warps, num_stages;
};

const std::vector<v1::Config>* NewPreset(std::initializer_list<Row> rows) {
  auto* configs = new std::vector<v1::Config>;
  for (const Row& row : rows) {
    v1::Config& config = configs->emplace_back();
    config.set_block_m(row.block_m);
    config.set_block_n(row.block_n);
    config.set_block_k(row.block_k);
    config.set_group_m(row.group_m);
    config.set_num_warps(row.num_warps);
    config.set_num_stages(row.num_stages);
  }
  return configs;
}

}  // namespace

const std::vector<v1::Config>* Preset(std::string_view name) {
  static const auto* const kMma = NewPreset({
      {64, 32, 16, 8, 4, 4},
      {64, 32, 32, 8, 4, 4},
      {128, 32, 32, 8, 4, 4},
      {128, 64, 16, 4, 4, 4},
      {128, 64, 32, 8, 4, 4},
      {128, 64, 64, 8, 4, 4},
      {128, 64, 64, 8, 8, 4},
      {128, 128, 32, 8, 4, 2},
      {128, 128, 32, 8, 4, 4},
      {128, 128, 32, 8, 4, 6},
      {128, 128, 64, 8, 4, 4},
      {128, 128, 64, 8, 4, 6},
      {128, 128, 64, 8, 8, 4},
  });
  static const auto* const kConv2dBackward = NewPreset({
      {16, 16, 32, 4, 4, 4},
      {16, 16, 32, 4, 4, 6},
      {16, 16, 32, 4, 4, 8},
      {16, 16, 64, 4, 4, 4},
      {16, 16, 64, 4, 4, 6},
      {16, 16, 64, 4, 4, 8},
      {16, 16, 64, 8, 4, 4},
      {16, 16, 128, 4, 4, 4},
      {16, 16, 128, 8, 4, 4},
      {16, 32, 64, 8, 4, 4},
      {16, 32, 128, 4, 4, 4},
      {16, 32, 128, 8, 4, 4},
      {32, 32, 64, 4, 4, 4},
      {32, 32, 64, 8, 4, 4},
      {32, 32, 64, 8, 4, 6},
      {32, 32, 64, 8, 4, 8},
      {32, 32, 128, 8, 4, 4},
      {32, 64, 64, 8, 4, 4},
  });
  if (name == "mma") return kMma;
  if (name == "conv2d-bwd") return kConv2dBackward;
  return nullptr;
}

}  // namespace kerncache
