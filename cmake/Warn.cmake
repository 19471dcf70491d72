include_guard()

# Warns, and leaves the text where cmake/build_backend.py can show it to a user of pip.
function(lossops_warn)
  string(CONCAT text "lossops: " ${ARGN})
  message(WARNING "${text}")
  if(DEFINED ENV{LOSSOPS_WARNINGS_FILE})
    file(APPEND "$ENV{LOSSOPS_WARNINGS_FILE}" "WARNING: ${text}\n")
  endif()
endfunction()
