#include "text/grammar/grammars.h"

#include <bit>
#include <ranges>

#include <boost/json/serialize.hpp>
#include <xgrammar/xgrammar.h>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/json.h"
#include "base/printable.h"
#include "text/grammar/escapes.h"
#include "text/grammar/schema.h"
#include "text/grammar/utf8_guard.h"

namespace stagepipe {
namespace {

using Format = boost::json::object;  // One of xgrammar's structural tags.

constexpr std::size_t max_schema_bytes = 256_KiB;  // Of all in a request.
constexpr std::int64_t max_references = 1000;      // A chain of them is followed on the stack.
constexpr std::int64_t max_remembered_bytes = 32_MiB;

// xgrammar only warns where it leaves a constraint out.
std::string& last_grammar_warning() {
  thread_local std::string warning;
  return warning;
}

template <class Work>
auto without_warnings(const Work& work) try {
  last_grammar_warning().clear();
  auto result = work();
  if (last_grammar_warning().empty()) return result;
  fail(ErrorKind::unsupported, "a part of it cannot be enforced; leave that out ({})",
       printable(last_grammar_warning().substr(0, 300)));
} catch (const Error&) {
  throw;
} catch (const std::exception& exception) {
  fail(ErrorKind::invalid, "{}", printable(std::string_view(exception.what()).substr(0, 300)));
}

// White space is fixed, or a model could write nothing else.
Format json_format(boost::json::value schema) {
  std::string rules = without_warnings([&] {
    make_enforceable(schema);
    return xgrammar::Grammar::FromJSONSchema(serialize(schema), false).ToString();
  });
  Escapes::make_room_in(rules);
  return {{"type", "grammar"}, {"grammar", rules}};
}

Format arguments_format(const AnswerForm::Tool& tool) {
  try {
    return json_format(tool.parameters);
  } catch (const Error& error) {
    if (tool.is_strict) throw error.at(fmt::format("the parameters of {}", quote(tool.name)));
    return json_format(boost::json::object{{"type", "object"}});
  }
}

Format tag_format(std::string_view begin, Format content, std::string_view end) {
  return {{"type", "tag"}, {"begin", begin}, {"content", std::move(content)}, {"end", end}};
}

Format joined_format(const char* type, Format first, Format second) {
  return {{"type", type}, {"elements", boost::json::array{std::move(first), std::move(second)}}};
}

boost::json::array call_formats(const AnswerForm& form) {
  const bool is_hermes = form.format.tools == ReplyFormat::Tools::hermes;
  boost::json::array calls;
  for (const AnswerForm::Tool& tool : form.tools) {
    calls.push_back(
        tag_format(fmt::format(R"({}{{"name": {}, "{}": )", is_hermes ? "<tool_call>\n" : "",
                               json_string(tool.name), is_hermes ? "arguments" : "parameters"),
                   arguments_format(tool), is_hermes ? "}\n</tool_call>" : "}"));
  }
  return calls;
}

Format after_reasoning(ReplyFormat::Reasoning reasoning, Format rest) {
  if (reasoning == ReplyFormat::Reasoning::none) return rest;
  const bool has_begun = reasoning == ReplyFormat::Reasoning::begun;
  Format thought = joined_format(
      "sequence", tag_format(has_begun ? "" : "<think>", {{"type", "any_text"}}, "</think>"),
      {{"type", "regex"}, {"pattern", "\\n{0,2}"}});
  if (!has_begun) thought = Format{{"type", "optional"}, {"content", thought}};
  return joined_format("sequence", std::move(thought), std::move(rest));
}

Format answer_format(const AnswerForm& form) {
  const bool is_hermes = form.format.tools == ReplyFormat::Tools::hermes;
  if (is_hermes && !form.must_call && !form.schema) {
    return {{"type", "triggered_tags"},
            {"triggers", boost::json::array(1, "<tool_call>")},
            {"tags", call_formats(form)},
            {"stop_after_first", form.calls_once}};
  }
  Format calls{{"type", "tags_with_separator"},
               {"tags", call_formats(form)},
               {"separator", "\n"},
               {"at_least_one", true},
               {"stop_after_first", form.calls_once || !is_hermes}};
  if (form.must_call) return after_reasoning(form.format.reasoning, std::move(calls));
  Format content{{"type", "grammar"}, {"grammar", R"(root ::= [^{ \t\r\n] [^\0]*)"}};
  try {
    if (form.schema) content = json_format(*form.schema);
  } catch (const Error& error) {
    throw error.at("the schema");
  }
  return after_reasoning(form.format.reasoning,
                         form.tools.empty() ? content : joined_format("or", calls, content));
}

// What is known of a model's tokens, beside xgrammar.
struct TokenRules {
  Utf8Guard utf8;
  Escapes escapes;
};

class GrammarFilter : public TokenFilter {
 public:
  GrammarFilter(xgrammar::GrammarMatcher matcher, std::shared_ptr<const TokenRules> rules,
                std::int64_t words)
      : matcher_(std::move(matcher)), rules_(std::move(rules)), words_(words) {}

  [[nodiscard]] std::shared_ptr<TokenFilter> copy() const override {
    auto other = std::make_shared<GrammarFilter>(matcher_.Fork(), rules_, words_);
    other->state_ = state_;
    other->is_in_escape_ = is_in_escape_;
    return other;
  }

  void accept(std::int64_t token) override {
    if ((is_in_escape_ || !matcher_.AcceptToken(static_cast<std::int32_t>(token))) &&
        !rules_->escapes.accept(matcher_, token, is_in_escape_))
      fail(ErrorKind::failed, "the grammar refuses token {}, which it had allowed", token);
    state_ = rules_->utf8.after(state_, token);
  }

  std::string allowed() override {
    static_assert(std::endian::native == std::endian::little);
    std::string bits(words_ * sizeof(std::int32_t), '\0');
    DLTensor mask{.data = bits.data(),
                  .device = {kDLCPU, 0},
                  .ndim = 1,
                  .dtype = xgrammar::GetBitmaskDLType(),
                  .shape = &words_};
    if (!is_in_escape_) matcher_.FillNextTokenBitmask(&mask);
    rules_->escapes.allow(matcher_, is_in_escape_, bits);
    // This also clears the bits past the last token, where the model may have logits.
    rules_->utf8.narrow(state_, bits);
    if (bits.find_first_not_of('\0') != std::string::npos) return bits;
    fail(ErrorKind::invalid, "no token of the model's can go on as the schema demands");
  }

 private:
  xgrammar::GrammarMatcher matcher_;
  std::shared_ptr<const TokenRules> rules_;
  Utf8Guard::State state_ = 0;
  bool is_in_escape_ = false;
  std::int64_t words_;
};

// It never allows a token that has no bytes.
xgrammar::TokenizerInfo tokens_for_grammars(const Tokenizer& tokenizer, const Tokens& end_tokens) {
  std::vector<std::string> tokens(tokenizer.size());
  for (Token token = 0; token < std::ssize(tokens); ++token) {
    if (tokenizer.has(token)) tokens[token] = tokenizer.bytes_of(token);
    if ((tokenizer.is_special(token) && !is_reply_tag(tokens[token])) ||
        tokens[token].contains(Escapes::placeholder))
      tokens[token].clear();
  }
  return {tokens, xgrammar::VocabType::RAW, std::nullopt,
          std::vector<std::int32_t>(end_tokens.begin(), end_tokens.end())};
}

}  // namespace

struct Grammars::Compiler {
  explicit Compiler(const xgrammar::TokenizerInfo& tokens)
      : inner(tokens, 1, true, max_remembered_bytes),
        rules(std::make_shared<TokenRules>(Utf8Guard(tokens.GetDecodedVocab()),
                                           Escapes(tokens.GetDecodedVocab()))) {}

  xgrammar::GrammarCompiler inner;
  std::shared_ptr<const TokenRules> rules;
};

Grammars::Grammars(const Tokenizer& tokenizer, const Tokens& end_tokens)
    : compiler_(std::make_shared<Compiler>(tokens_for_grammars(tokenizer, end_tokens))) {}

Grammars::MakeFilter Grammars::compile(const AnswerForm& form) const {
  std::string all = form.schema ? serialize(*form.schema) : "";
  for (const AnswerForm::Tool& tool : form.tools) all += serialize(tool.parameters);
  const auto between_references = std::views::split(all, std::string_view(R"("$ref":)"));
  if (all.size() > max_schema_bytes ||
      std::ranges::distance(auto(between_references)) > max_references + 1) {
    fail(ErrorKind::invalid, "schemas that are enforced may have {} and {} '$ref' in all",
         format_bytes(max_schema_bytes), max_references);
  }
  const std::string tag =
      serialize(Format{{"type", "structural_tag"}, {"format", answer_format(form)}});
  return [grammar = without_warnings([&] { return compiler_->inner.CompileStructuralTag(tag); }),
          rules = compiler_->rules] {
    return std::make_shared<GrammarFilter>(
        xgrammar::GrammarMatcher(grammar), rules,
        xgrammar::GetBitmaskSize(grammar.GetTokenizerInfo().GetVocabSize()));
  };
}

}  // namespace stagepipe

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage): xgrammar calls these.
namespace xgrammar {

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/,
                               const std::string& message) {
  throw std::runtime_error(message);
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/,
                    const std::string& message) {
  stagepipe::last_grammar_warning() = message;
}

}  // namespace xgrammar
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
