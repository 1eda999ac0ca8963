# Builds with what environment.yml put into the directory TOOLCHAIN, and with nothing else.

set(CMAKE_TRY_COMPILE_PLATFORM_VARIABLES TOOLCHAIN)
set(CMAKE_C_COMPILER ${TOOLCHAIN}/bin/x86_64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${TOOLCHAIN}/bin/x86_64-conda-linux-gnu-g++)
set(CMAKE_FIND_ROOT_PATH ${TOOLCHAIN} ${TOOLCHAIN}/x86_64-conda-linux-gnu/sysroot)
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(CUDAToolkit_ROOT ${TOOLCHAIN}/targets/x86_64-linux)

# abseil deprecates what its release in Debian has no other way to say.
set(CMAKE_CXX_FLAGS_INIT "-isystem ${TOOLCHAIN}/include -Wno-deprecated-declarations")
set(CMAKE_EXE_LINKER_FLAGS_INIT "-L${TOOLCHAIN}/lib -Wl,--as-needed,-z,relro")
