# What pyproject.toml's wheel holds beside the Python package. The programs are the wheel's scripts,
# so pip puts them on PATH as they are.

install(TARGETS ${programs} DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
install(FILES ${PROJECT_SOURCE_DIR}/client/python/kerncache.pth DESTINATION . COMPONENT wheel)
