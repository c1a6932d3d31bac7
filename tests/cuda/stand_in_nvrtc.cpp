// An NVRTC whose images are the source, for stand_in_driver.cpp.
#include <cstring>
#include <string>

namespace {

const std::string& source_of(void* program) {
    return *static_cast<std::string*>(program);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// clang-format off
int nvrtcVersion(int* major, int* minor) { *major = 13; *minor = 99; return 0; }
int nvrtcCreateProgram(void** program, const char* source, const char* /*name*/, int /*headers*/, const char* const* /*texts*/, const char* const* /*names*/) { *program = new std::string(source + std::string("pestle_op_forward pestle_op_backward")); return 0; }
int nvrtcCompileProgram(void* /*program*/, int /*count*/, const char* const* /*options*/) { return 0; }
int nvrtcGetProgramLogSize(void* /*program*/, std::size_t* size) { *size = 1; return 0; }
int nvrtcGetProgramLog(void* /*program*/, char* log) { *log = '\0'; return 0; }
int nvrtcGetCUBINSize(void* program, std::size_t* size) { *size = source_of(program).size(); return 0; }
int nvrtcGetCUBIN(void* program, char* image) { source_of(program).copy(image, std::string::npos); return 0; }
int nvrtcDestroyProgram(void** program) { delete static_cast<std::string*>(*program); return 0; }
// clang-format on
}
#pragma GCC visibility pop
