#pragma once

#include <boost/json/value.hpp>

namespace stagepipe {

// Rewrites a JSON schema so that xgrammar allows only what it allows: left to itself, that skips
// some keywords without a word. Throws `unsupported`, naming one that cannot be enforced.
void make_enforceable(boost::json::value& schema);

}  // namespace stagepipe
