# What pyproject.toml's wheel holds beside the Python package. The programs are the wheel's scripts,
# so pip puts them on PATH as they are.

# Not ../lib, where a conda environment has other releases of the system's libraries.
set_property(TARGET ${programs} PROPERTY INSTALL_RPATH ${CUDA_LIBRARY_DIR})
install(TARGETS ${programs} DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
install(TARGETS launch_module DESTINATION kerncache/gemm COMPONENT wheel)
install(FILES ${PROJECT_SOURCE_DIR}/client/python/kerncache.pth DESTINATION . COMPONENT wheel)
