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

existing_targets(programs kerncache kerncached kerncache-gpu kerncache-nvrtc)
existing_targets(test_programs conformance_driver gemm_sweep launch_check)

add_custom_target(programs DEPENDS ${programs})

# Unlike RUNPATH, RPATH also applies to the libraries that libraries need.
foreach(target IN LISTS programs test_programs)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  set_property(TARGET ${target} PROPERTY INSTALL_RPATH "$ORIGIN/../lib" ${CUDA_LIBRARY_DIR})
  set_property(TARGET ${target} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
endforeach()

install(TARGETS ${programs} COMPONENT runtime)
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
