# Writes the definition of CudaSources() to OUTPUT, from the list of files in SOURCES. They are
# named by their paths from ROOT, as they include each other.

set(entries "")
foreach(path IN LISTS SOURCES)
  cmake_path(RELATIVE_PATH path BASE_DIRECTORY ${ROOT} OUTPUT_VARIABLE name)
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
