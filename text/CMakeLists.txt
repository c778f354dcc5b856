add_shared_folder(
  PUBLIC stagepipe_runtime
  PRIVATE Boost::json OpenSSL::Crypto imported::onig imported::utf8proc simdjson::simdjson xgrammar)
