# Fails if an object compiled for one instruction set defines a function that does not have the set
# in its name. The linker could hand that copy to a CPU that cannot run it.
execute_process(COMMAND "${NM}" --defined-only --extern-only ${OBJECTS}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] [^\n]+" functions "${symbols}")
if(NOT functions)
  message(FATAL_ERROR "No functions were found")
endif()
list(FILTER functions EXCLUDE REGEX "6pestle[0-9]+${SET}|__clang_call_terminate")
if(functions)
  message(FATAL_ERROR "These may be shared with other instruction sets: ${functions}")
endif()
