#include "store/hub/hub.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <thread>

#include <boost/url/encode.hpp>
#include <boost/url/pct_string_view.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>
#include <fmt/ranges.h>
#include <simdjson.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/printable.h"
#include "base/text_file.h"
#include "base/words.h"
#include "model/model.h"
#include "store/folder/model_folder.h"
#include "store/hub/download.h"
#include "store/hub/settings.h"

namespace stagepipe {
namespace {

namespace fs = std::filesystem;
namespace urls = boost::urls;

std::string escape_url_path(std::string_view path) {
  return urls::encode(path, urls::unreserved_chars + "/");
}

// Names from the user and from the Hub become paths in the cache, and must stay inside it.
bool stays_inside(std::string_view path) {
  return !path.empty() && !path.contains('\0') &&
         std::ranges::none_of(split(path, '/'), [](std::string_view part) {
           return part.empty() || part == "." || part == "..";
         });
}

bool is_busy(long status) { return status == 408 || status == 429 || status >= 500; }

class Repository {
 public:
  Repository(const std::string& owner, const std::string& name, std::string revision,
             std::stop_token stop)
      : id_(owner + "/" + name), revision_(std::move(revision)), stop_(std::move(stop)) {
    folder_ = settings_.cache / fmt::format("models--{}--{}", owner, name);
    if (settings_.is_offline) offline_ = "HF_HUB_OFFLINE is set";
  }

  // `place` is a file, a folder, or empty for the whole repository.
  std::vector<std::string> choose_graphs(const std::string& place) {
    if (lowercase(place).ends_with(".onnx")) return {place};
    const auto [files, is_whole] = list_files();
    if (std::ranges::contains(files, place)) return {place};
    const std::string prefix = place.empty() ? "" : place + "/";
    std::vector<std::string> models;
    for (const std::string& file : files) {
      if (file.starts_with(prefix) && lowercase(file).ends_with(".onnx"))
        models.push_back(file.substr(prefix.size()));
    }
    // The only one in the cache need not be the only one there is.
    const bool is_guess =
        !is_whole && models.size() == 1 && usual_graphs({models.front(), "another.onnx"}).empty();
    if (is_guess) {
      fail(ErrorKind::failed,
           "cannot list the models of {}: {}; the cache has {}, and if you mean that one, add it "
           "to the address",
           quote(id_), offline_.value_or(""), quote(models.front()));
    }
    std::vector<std::string> graphs = usual_graphs(models);
    for (std::string& graph : graphs) graph.insert(0, prefix);
    if (!graphs.empty()) return graphs;
    const std::string whole = place.empty() ? id_ : id_ + "/" + place;
    if (models.empty() && offline_) fail_offline("a model");
    if (models.empty())
      fail(ErrorKind::invalid,
           "{} has no .onnx file; export the model first, for example with `optimum-cli export "
           "onnx`",
           quote(whole));
    fail(ErrorKind::invalid, "{} has several models; add one to the address: {}", quote(whole),
         printable(list(models, 30)));
  }

  // A graph comes after its configuration, so that none that we cache is without it.
  fs::path fetch(const std::string& file, bool is_graph = false) {
    if (!stays_inside(file))
      fail(ErrorKind::invalid, "{} is not a path inside {}", quote(file), quote(id_));
    Transfer transfer = request_for(file);
    const std::optional<Transfer::Answer> answer =
        ask(transfer, file, fs::exists(snapshot() / file));
    if (!answer) {
      if (!fs::exists(snapshot() / file)) fail_offline(quote(file));
      return snapshot() / file;
    }
    commit_ = answer->commit;
    const std::string& etag = answer->etag;
    const std::optional<std::uint64_t> bytes = answer->bytes;
    if (!bytes || !stays_inside(commit_) || !stays_inside(etag) || (commit_ + etag).contains('/')) {
      fail(ErrorKind::failed, "{} does not answer like the Hugging Face Hub; check HF_ENDPOINT",
           quote(settings_.endpoint));
    }
    fs::path link = snapshot() / file;
    if (!fs::exists(link)) {
      is_downloading_ = is_downloading_ || is_graph;
      if (is_graph) fetch_config(fs::path(file).parent_path());
      try {
        download(transfer, folder_ / "blobs" / etag, *bytes, quote(file), stop_);
      } catch (const Error& error) {
        constexpr std::uint64_t max_plain_bytes = 50'000'000'000;
        if (*bytes <= max_plain_bytes || stop_.stop_requested()) throw;
        fail(error.kind(),
             "{}\n  The Hub serves a file over 50 GB only to its own client: run `hf download {} "
             "{} --revision {}`, and then this again",
             error.what(), quote(id_), quote(file), quote(revision_));
      }
      fs::create_directories(link.parent_path());
      std::error_code ignored;  // Another process made it, or this file system has no links.
      fs::create_symlink((folder_ / "blobs" / etag).lexically_relative(link.parent_path()), link,
                         ignored);
      if (!fs::exists(link)) fs::rename(folder_ / "blobs" / etag, link);
    }
    return link;
  }

  // The one that `read_decoder_config` would find for the model in `folder`, if there is any.
  void fetch_config(const fs::path& folder) {
    for (const fs::path& place : {folder, folder.parent_path()}) {
      for (const char* name : config_names) {
        const long status = fetch_if_there((place / name).string());
        if (status == 200) return;
        if (status == 404 || offline_) continue;
        if (is_downloading_ && (status == 0 || is_busy(status))) {
          fail(ErrorKind::failed,
               "cannot tell whether {} has a {}, which says how to run the model ({}); try again "
               "later",
               quote(id_), quote((place / name).string()), why_not(status));
        }
        spdlog::warn("going on with what the cache has: for {}, {}", quote((place / name).string()),
                     why_not(status));
      }
    }
  }

  // Those that `find_text_files` would find. False if the Hub did not answer for one: with some of
  // them missing, answers would be wrong. So the tokenizer also comes last.
  bool fetch_text_files(const fs::path& folder) {
    return std::ranges::all_of(text_file_names, [&](const char* name) {
      long status = fetch_if_there((folder / name).string());
      if (status == 404 && !folder.empty())
        status = fetch_if_there((folder.parent_path() / name).string());
      if (status == 200 || status == 404) return true;
      spdlog::warn("text is off until the next start: {} cannot be had ({})", quote(name),
                   why_not(status));
      return false;
    });
  }

  // Call it when all is fetched, so that offline the revision never leads to half a model.
  void remember_revision() const {
    std::error_code read_only;
    fs::create_directories(saved_list().parent_path(), read_only);
    if (!list_.empty() && !fs::exists(saved_list(), read_only) &&
        access(saved_list().parent_path().c_str(), W_OK) == 0)
      write_file(saved_list(), list_);
    const fs::path reference = folder_ / "refs" / revision_;
    if (commit_.empty() || commit_ == revision_ || first_word(reference) == commit_) return;
    fs::create_directories(reference.parent_path());
    write_file(reference, commit_);
  }

 private:
  // Returns the Hub's status, or 0 if it is out of reach. What a commit lacks is noted, as Hugging
  // Face's own tools note it.
  long fetch_if_there(const std::string& file) {
    if (fs::exists(snapshot() / file)) return 200;
    const fs::path absence = folder_ / ".no_exist" / snapshot().filename() / file;
    if (settings_.is_offline || fs::exists(absence)) return 404;
    if (offline_) return 0;
    const long status = perform(request_for(file), is_downloading_).status;
    if (status == 200) fetch(file);
    if (std::error_code read_only; status == 404) {
      fs::create_directories(absence.parent_path(), read_only);
      const std::ofstream made(absence);
    }
    return status;
  }

  [[nodiscard]] std::string revision_in_url() const {
    return urls::encode(revision_, urls::unreserved_chars);
  }

  [[nodiscard]] fs::path snapshot() const {
    const std::string commit = commit_.empty() ? first_word(folder_ / "refs" / revision_) : commit_;
    return folder_ / "snapshots" / (commit.empty() ? revision_ : commit);
  }

  [[nodiscard]] Transfer request(const std::string& path) const {
    return {.url = settings_.endpoint + "/" + path,
            .token = settings_.token,
            .timeout_seconds = settings_.timeout_seconds};
  }

  // Once one file has come from a commit, all do.
  [[nodiscard]] Transfer request_for(const std::string& file) const {
    return request(fmt::format("{}/resolve/{}/{}", escape_url_path(id_),
                               commit_.empty() ? revision_in_url() : commit_,
                               escape_url_path(file)));
  }

  [[nodiscard]] Transfer::Answer perform(const Transfer& transfer, bool is_patient) const {
    Transfer::Answer answer = transfer.perform(stop_);
    for (int pause = 1; is_patient && pause <= 4 && is_busy(answer.status); pause *= 2) {
      const std::chrono::seconds wait = answer.retry_after.value_or(std::chrono::seconds(pause));
      if (!wait_for_hub(answer, wait, stop_)) break;
      answer = transfer.perform(stop_);
    }
    return answer;
  }

  [[nodiscard]] std::string why_not(long status) const {
    return offline_.value_or(status == 0 ? "the Hub does not answer"
                                         : fmt::format("the Hub answers {}", status));
  }

  // Nothing if the Hub is out of reach. What `is_cached` needs no patience, and no valid token.
  std::optional<Transfer::Answer> ask(const Transfer& transfer, const std::string& what,
                                      bool is_cached) {
    if (offline_) return std::nullopt;
    Transfer::Answer answer = perform(transfer, !is_cached);
    if (answer.status == 200) return answer;
    if (answer.status == 404 || ((answer.status == 401 || answer.status == 403) && !is_cached)) {
      fail(ErrorKind::invalid,
           "the Hub does not give {} of {} at {} (status {}); check the names (without a file, the "
           "address lists the models), and set HF_TOKEN if it is private or gated",
           quote(what), quote(id_), quote(revision_), answer.status);
    }
    offline_ =
        answer.status == 0 ? answer.failure : fmt::format("the Hub answers {}", answer.status);
    spdlog::warn("cannot reach {} ({}); looking in the cache", printable(settings_.endpoint),
                 *offline_);
    return std::nullopt;
  }

  // Where the Hub's last list of this commit's files is kept.
  [[nodiscard]] fs::path saved_list() const {
    return folder_ / "stagepipe-lists" / snapshot().filename();
  }

  // And whether those are all, and not just the cached ones.
  std::pair<std::vector<std::string>, bool> list_files() {
    Transfer transfer =
        request(fmt::format("api/models/{}/revision/{}", escape_url_path(id_), revision_in_url()));
    transfer.take = [&](long /*status*/, std::string_view piece) { list_ += piece; };
    std::error_code missing;
    const bool is_cached =
        fs::exists(saved_list(), missing) || fs::exists(snapshot() / "onnx/model.onnx", missing);
    if (!ask(transfer, "the files", is_cached))
      list_ = fs::exists(saved_list(), missing) ? read_text_file(saved_list()) : "";
    std::vector<std::string> files;
    if (!list_.empty()) {
      simdjson::dom::parser parser;
      for (const auto sibling : parser.parse(list_)["siblings"])
        files.emplace_back(sibling["rfilename"].get_string().value());
    } else {
      for (const fs::directory_entry& entry :
           fs::recursive_directory_iterator(snapshot(), missing)) {
        if (!entry.is_directory(missing))
          files.push_back(entry.path().lexically_relative(snapshot()).string());
      }
    }
    std::ranges::sort(files);
    return {files, !list_.empty()};
  }

  [[noreturn]] void fail_offline(const std::string& what) const {
    fail(ErrorKind::failed, "{} of {} is not in the cache, and cannot be downloaded: {}", what,
         quote(id_), offline_.value_or(""));
  }

  std::string id_;
  std::string revision_;
  std::stop_token stop_;
  fs::path folder_;
  HubSettings settings_;
  std::string commit_;
  bool is_downloading_ = false;         // The cache lacked a graph.
  std::string list_;                    // As JSON.
  std::optional<std::string> offline_;  // Why.
};

}  // namespace

FetchedModel fetch_from_hub(std::string_view address, bool with_text, const std::stop_token& stop) {
  std::string_view rest = address.substr(hub_scheme.size());
  if (rest.ends_with('/')) rest.remove_suffix(1);
  const std::vector<std::string_view> parts = split(rest, '/');
  const std::vector<std::string_view> name = split(parts.size() < 2 ? "" : parts[1], '@');
  const auto typed = urls::make_pct_string_view(name.size() > 1 ? name[1] : "main");
  std::string revision = typed ? typed->decode() : "";
  if (!stays_inside(rest) || name.empty() || !stays_inside(name[0]) || !stays_inside(revision)) {
    fail(ErrorKind::invalid, "{} is not hf://OWNER/REPO[@REVISION][/FILE or FOLDER]",
         quote(address));
  }
  const bool is_long =
      revision == "refs" && parts.size() >= 4 && (parts[2] == "pr" || parts[2] == "convert");
  if (is_long) revision = fmt::format("refs/{}/{}", parts[2], parts[3]);
  Repository repository(std::string{parts[0]}, std::string{name[0]}, std::move(revision), stop);
  const std::string place =
      fmt::format("{}", fmt::join(parts | std::views::drop(is_long ? 4 : 2), "/"));
  const std::vector<std::string> graphs = repository.choose_graphs(place);
  const std::string& file = graphs.front();
  std::vector<fs::path> paths;
  for (const std::string& graph : graphs) {
    for (const std::string& location :
         data_locations(paths.emplace_back(repository.fetch(graph, true))))
      repository.fetch((fs::path(graph).parent_path() / location).lexically_normal().string());
  }
  repository.fetch_config(fs::path(file).parent_path());  // Another tool may have cached the graph.
  const bool lacks_text = with_text && !repository.fetch_text_files(fs::path(file).parent_path());
  repository.remember_revision();
  if (file == place) return {paths, "", lacks_text};
  return {paths, place.empty() ? std::string(name[0]) : fs::path(place).filename().string(),
          lacks_text};
}

}  // namespace stagepipe
