# Writes the definition of CudaSources() to OUTPUT, from the list of files in SOURCES.

set(entries "")
foreach(path IN LISTS SOURCES)
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND entries "      {\"${name}\", R\"cuda(${text})cuda\"},\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"kernels/sources.h\"

std::span<const kerncache::SourceFile> kerncache::CudaSources() {
  static constexpr SourceFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
