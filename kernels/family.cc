#include "kernels/family.h"

#include "kernels/fp8/family.h"
#include "kernels/fused/family.h"
#include "kernels/grouped/family.h"
#include "kernels/mma/family.h"
#include "kernels/wgmma/family.h"

namespace kerncache {

std::span<const Family* const> Families() {
  static const Family* const kAll[] = {new WgmmaFamily, new MmaFamily, new Fp8Family,
                                       new GroupedFamily, new FusedFamily};
  return kAll;
}

}  // namespace kerncache
