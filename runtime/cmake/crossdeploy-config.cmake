# find_package(crossdeploy) gives the target crossdeploy::runtime, and crossdeploy_MODELS_DIR.
# Every path is taken from this file's own, so the bundle can be moved.
get_filename_component(_crossdeploy_here "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_crossdeploy_bundle "${_crossdeploy_here}/../../.." ABSOLUTE)

set(crossdeploy_MODELS_DIR "${_crossdeploy_bundle}/models")

if(NOT TARGET crossdeploy::runtime)
  add_library(crossdeploy::runtime SHARED IMPORTED)
  set_target_properties(crossdeploy::runtime PROPERTIES
    IMPORTED_LOCATION "${_crossdeploy_bundle}/lib/libtvm_runtime.so"
    IMPORTED_SONAME "libtvm_runtime.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_crossdeploy_bundle}/include")
endif()

unset(_crossdeploy_here)
unset(_crossdeploy_bundle)
