// What the C++ examples take for granted.

#ifndef KERNCACHE_TESTS_DOCS_GIVEN_H_
#define KERNCACHE_TESTS_DOCS_GIVEN_H_

#include <string>

#include "kerncache/client.h"
#include "kerncache/launcher.h"

std::string Compile();

extern const kerncache::Client client;
extern const kerncache::v1::TuneRequest request;
extern void *a, *b, *c, *scratch;
extern size_t a_size, b_size, c_size;
extern CUstream_st* stream;

#endif  // KERNCACHE_TESTS_DOCS_GIVEN_H_
