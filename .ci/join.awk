# Joins source files into one for clang-tidy. If `apart` is set, each file's code gets a namespace of its own.

function open_namespace() {
  if (apart) print "namespace file_" files " {  // NOLINT(*-concat-nested-namespaces)"
}

function close_namespace() {
  if (apart && files) print "}"
}

FNR == 1 {
  close_namespace()
  ++files
  open_namespace()
}

/^#include/ {
  # An include that an earlier file has is no duplicate.
  if (!($0 in first)) first[$0] = FILENAME
  close_namespace()
  print $0 (first[$0] == FILENAME ? "" : " // NOLINT(*-duplicate-include)")
  open_namespace()
  next
}

{ print }

END { close_namespace() }
