// This part of libc++ changes a constructor that the others need as it is, so it has its own unit.
#include <error_category.cpp>
