# What is installed, and the targets `programs`, `bundle` and `deb`. Comes after all other folders.

# Those that need CUDA exist only where it was found.
function(existing_targets result)
  set(found)
  foreach(target IN LISTS ARGN)
    if(TARGET ${target})
      list(APPEND found ${target})
    endif()
  endforeach()
  set(${result} ${found} PARENT_SCOPE)
endfunction()

existing_targets(programs kerncache kerncache-cli kerncached kerncache-gpu kerncache-nvrtc)
existing_targets(test_programs conformance_driver gemm_sweep launch_check)

add_custom_target(programs DEPENDS ${programs} launch_module)

# Unlike RUNPATH, RPATH also applies to the libraries that libraries need.
foreach(target IN LISTS programs test_programs)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  set_property(TARGET ${target} PROPERTY INSTALL_RPATH "$ORIGIN/../lib")
  # CMake would pad a path of the build's own with empty elements, which mean the current directory.
  set_property(TARGET ${target} PROPERTY BUILD_WITH_INSTALL_RPATH ON)
  set_property(TARGET ${target} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
endforeach()

existing_targets(cuda_programs kerncache-gpu kerncache-nvrtc)
set_property(TARGET ${cuda_programs} APPEND PROPERTY INSTALL_RPATH ${CUDA_LIBRARY_DIR})

install(TARGETS ${programs} COMPONENT runtime)
install(TARGETS launch_module DESTINATION lib/kerncache COMPONENT runtime)
install(FILES kerncached.service DESTINATION lib/systemd/system COMPONENT runtime)
install(FILES completion.bash RENAME kerncache
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT runtime)
install(DIRECTORY ../docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT runtime)
install(FILES grafana-dashboard.json prometheus-alerts.yml
        DESTINATION ${CMAKE_INSTALL_DATADIR}/kerncache COMPONENT runtime)

if(SKBUILD)
  include(wheel/install.cmake)
  return()
endif()
include(library.cmake)
include(bundle.cmake)
include(deb.cmake)
