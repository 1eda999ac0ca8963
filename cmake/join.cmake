# Writes the files in SOURCES, one after the other, to OUTPUT.
#
# CMake's own unity build would #include them. But clang reports an unused constant, for one, only
# in the main file. #line leads the compilers back to the originals.

set(joined "")
foreach(source IN LISTS SOURCES)
  file(READ ${source} text)
  string(APPEND joined "#line 1 \"${source}\"\n${text}\n")
endforeach()
file(WRITE ${OUTPUT} "${joined}")
