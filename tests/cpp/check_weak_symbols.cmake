# Fails if OBJECTS, built for the instruction set ISA, define a weak function that code for another
# instruction set could share. The linker keeps one copy, and it might be the one with wide
# instructions.
execute_process(COMMAND "${NM}" --demangle --defined-only ${OBJECTS}
                OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
if(NOT listing MATCHES "lossops::cpu::${ISA}")
  message(FATAL_ERROR "The objects hold no ${ISA} code")
endif()

string(REGEX REPLACE "[][;]" " " listing "${listing}")  # These would confuse CMake's lists.
string(REGEX MATCHALL " W [^\n]+" shared "${listing}")
list(FILTER shared EXCLUDE REGEX "lossops::cpu::${ISA}|lossops::Backend")
if(shared)
  list(REMOVE_DUPLICATES shared)
  list(JOIN shared "\n" shared)
  message(FATAL_ERROR "Weak symbols outside lossops::cpu::${ISA}:\n${shared}")
endif()
