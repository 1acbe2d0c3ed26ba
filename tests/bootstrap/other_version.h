/* Included ahead of a library source, to give it another version number. */
#include "tutti.h"

#undef TUTTI_VERSION
#define TUTTI_VERSION 987654
