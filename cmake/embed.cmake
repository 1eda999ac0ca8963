# Writes to OUTPUT the definition of FUNCTION, which HEADER declares, and which returns the text of
# the files in SOURCES. They are named by their paths from ROOT.

set(entries "")
foreach(path IN LISTS SOURCES)
  cmake_path(RELATIVE_PATH path BASE_DIRECTORY ${ROOT} OUTPUT_VARIABLE name)
  file(READ ${path} text)
  string(APPEND entries "      {\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"${HEADER}\"

std::span<const kerncache::SourceFile> kerncache::${FUNCTION}() {
  static constexpr SourceFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
