#include "client/cc/elf_file.h"

#include <elf.h>

#include <algorithm>
#include <cstring>

namespace kerncache::cc {
namespace {

// A stored object may be damaged. What lies outside it reads as nothing, or as zeros.

std::string_view Slice(std::string_view bytes, uint64_t offset, uint64_t size = UINT64_MAX) {
  return bytes.substr(std::min<uint64_t>(offset, bytes.size()), size);
}

template <typename T>
T Read(std::string_view bytes, uint64_t offset) {
  T value{};
  Slice(bytes, offset).copy(reinterpret_cast<char*>(&value), sizeof(value));
  return value;
}

std::string_view StringAt(std::string_view table, uint64_t offset) {
  const std::string_view rest = Slice(table, offset);
  return rest.substr(0, rest.find('\0'));
}

}  // namespace

ElfFile ElfFile::Parse(std::string_view bytes) {
  if (!bytes.starts_with(ELFMAG "\2\1")) return {{{"", bytes}}};  // 64 bits, little-endian.
  const auto file = Read<Elf64_Ehdr>(bytes, 0);
  const std::string_view table = Slice(bytes, file.e_shoff);
  const auto header = [&](uint64_t i) { return Read<Elf64_Shdr>(table, i * sizeof(Elf64_Shdr)); };
  const auto content = [&](uint64_t i) {
    const Elf64_Shdr section = header(i);
    return section.sh_type == SHT_NOBITS ? "" : Slice(bytes, section.sh_offset, section.sh_size);
  };
  // Numbers that are too large for the file's header are in the first section's.
  const uint64_t count = file.e_shnum == 0 ? header(0).sh_size : file.e_shnum;
  const std::string_view names =
      content(file.e_shstrndx == SHN_XINDEX ? header(0).sh_link : file.e_shstrndx);

  ElfFile result;
  for (uint64_t i = 1; i < std::min<uint64_t>(count, table.size() / sizeof(Elf64_Shdr)); ++i) {
    const Elf64_Shdr section = header(i);
    result.sections.push_back({StringAt(names, section.sh_name), content(i),
                               (section.sh_flags & SHF_ALLOC) != 0,
                               (section.sh_flags & SHF_EXECINSTR) != 0});
    if (section.sh_type != SHT_SYMTAB) continue;
    const std::string_view symbols = content(i);
    for (size_t offset = 0; offset < symbols.size(); offset += sizeof(Elf64_Sym)) {
      const auto symbol = Read<Elf64_Sym>(symbols, offset);
      if (ELF64_ST_BIND(symbol.st_info) == STB_GLOBAL && symbol.st_shndx != SHN_UNDEF) {
        result.definitions.push_back(StringAt(content(section.sh_link), symbol.st_name));
      }
    }
  }
  return result;
}

}  // namespace kerncache::cc
