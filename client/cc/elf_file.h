// Looking into an object or a cubin.

#ifndef KERNCACHE_CLIENT_CC_ELF_FILE_H_
#define KERNCACHE_CLIENT_CC_ELF_FILE_H_

#include <string_view>
#include <vector>

namespace kerncache::cc {

struct Section {
  std::string_view name;
  std::string_view content;
  // Whether it is part of the running program, as debug data and symbols are not.
  bool is_loaded = true;
  bool is_code = false;
};

// Its views are into the bytes that it was made from.
struct ElfFile {
  // Anything but 64-bit ELF is taken for one loaded section without a name.
  static ElfFile Parse(std::string_view bytes);

  std::vector<Section> sections;
  // The global symbols that it defines, other than weak ones.
  std::vector<std::string_view> definitions;
};

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_ELF_FILE_H_
