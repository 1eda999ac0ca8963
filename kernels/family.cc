#include "kernels/family.h"

#include "kernels/mma/family.h"
#include "kernels/wgmma/family.h"

namespace kerncache {

std::span<const Family* const> Families() {
  static const Family* const kAll[] = {new WgmmaFamily, new MmaFamily};
  return kAll;
}

}  // namespace kerncache
