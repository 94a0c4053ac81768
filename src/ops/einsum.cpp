// Einstein summation, as transposes, sums and matrix products.

#include <map>

#include "ops/call_site.hpp"
#include "ops/define.hpp"

namespace gradcut {
namespace {

/// A character for each dim. The dims under an ellipsis get character codes below the letters,
/// numbered from its right end.
using Labels = std::string;

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

template <class Wanted>
Labels only(Labels labels, const Wanted& wanted) {
  std::erase_if(labels, [&](char label) { return !wanted(label); });
  return labels;
}

struct Term {
  Value value;
  Labels labels;

  std::int64_t axis(char label) const { return static_cast<std::int64_t>(labels.find(label)); }
  Dim dim(char label) const { return value.dim(axis(label)); }

  /// The value with its dims in the order of `wanted`, and dims of 1 for labels that it lacks.
  Value arranged(const Labels& wanted) const {
    Ints order;
    Ints added;
    for (std::int64_t i = 0; i < std::ssize(wanted); ++i) {
      if (has(labels, wanted[i])) {
        order.push_back(axis(wanted[i]));
      } else {
        added.push_back(i);
      }
    }
    return unsqueeze(std::ranges::is_sorted(order) ? value : permute(value, order), added);
  }

  /// Sums over the labels that are not in `kept`.
  void keep(const Labels& kept) {
    Ints axes;
    for (const char label : labels) {
      if (!has(kept, label)) axes.push_back(axis(label));
    }
    if (!axes.empty()) value = cast(sum(value, axes), value.dtype());
    labels = only(labels, [&](char label) { return has(kept, label); });
  }
};

Labels ellipsis_labels(std::size_t dims) {
  Labels labels;
  while (dims > 0) labels += static_cast<char>(dims--);
  return labels;
}

class Einsum {
 public:
  Einsum(const ops::CallSite& site, std::string_view equation) : site_(site), equation_(equation) {
    std::erase(equation_, ' ');
  }

  Value run(const Values& operands) {
    const std::size_t arrow = equation_.find("->");
    std::vector<Term> terms = parse_terms(std::string_view(equation_).substr(0, arrow), operands);
    const Labels output = arrow == std::string::npos
                              ? implicit_output(terms)
                              : parse_output(equation_.substr(arrow + 2), terms);
    for (Term& term : terms) take_diagonals(term);
    Term result = terms[0];
    for (std::size_t i = 1; i < terms.size(); ++i) {
      Labels needed = output;
      for (std::size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
      result = product(result, terms[i], needed);
    }
    result.keep(output);
    return result.arranged(output);
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const {
    site_.refuse("in \"{}\", {}", equation_, reason);
  }

  /// The letters of a term, and where its ellipsis stood.
  std::pair<Labels, std::size_t> letters_of(std::string_view text) const {
    Labels letters(text);
    const std::size_t dots = letters.find("...");
    if (dots != Labels::npos) letters.erase(dots, 3);
    for (const char c : letters) {
      if ((c < 'a' || c > 'z') && (c < 'A' || c > 'Z'))
        refuse(fmt::format("{} is not a letter", printable({&c, 1})));
    }
    return {letters, dots};
  }

  std::vector<Term> parse_terms(std::string_view text, const Values& operands) {
    if (const auto count = static_cast<std::size_t>(std::ranges::count(text, ',')) + 1;
        count != operands.size()) {
      refuse(fmt::format("there is a term for {}, but it got {}", counted(count, "operand"),
                         operands.size()));
    }
    std::vector<Term> terms;
    for (const Value& operand : operands) {
      const std::string_view written = text.substr(0, text.find(','));
      text.remove_prefix(std::min(written.size() + 1, text.size()));
      auto [labels, dots] = letters_of(written);
      if (labels.size() > operand.rank() ||
          (dots == Labels::npos && labels.size() < operand.rank())) {
        refuse(fmt::format("\"{}\" does not fit the dims of {}", written, ops::describe(operand)));
      }
      const std::size_t hidden = operand.rank() - labels.size();
      ellipsis_dims_ = std::max(ellipsis_dims_, hidden);
      if (hidden > 0) labels.insert(dots, ellipsis_labels(hidden));
      terms.push_back({operand, labels});
    }
    return terms;
  }

  /// The ellipsis, then the letters that occur once, in alphabetical order.
  Labels implicit_output(const std::vector<Term>& terms) const {
    std::map<char, int> counts;
    for (const Term& term : terms) {
      for (const char label : term.labels) ++counts[label];
    }
    Labels output = ellipsis_labels(ellipsis_dims_);
    for (const auto& [label, count] : counts) {
      if (count == 1 && label >= 'A') output += label;
    }
    return output;
  }

  Labels parse_output(const std::string& text, const std::vector<Term>& terms) const {
    auto [labels, dots] = letters_of(text);
    for (const char label : labels) {
      const bool is_known =
          std::ranges::any_of(terms, [&](const Term& term) { return has(term.labels, label); });
      if (!is_known || std::ranges::count(labels, label) > 1)
        refuse(fmt::format("the output's {} is repeated or in no operand", label));
    }
    if (dots != Labels::npos) labels.insert(dots, ellipsis_labels(ellipsis_dims_));
    return labels;
  }

  void take_diagonals(Term& term) const {
    for (std::size_t second = 1; second < term.labels.size(); ++second) {
      const char label = term.labels[second];
      const std::int64_t first = term.axis(label);
      const auto again = static_cast<std::int64_t>(second);
      if (first == again) continue;
      if (!maybe_equal(term.dim(label), term.value.dim(again)))
        refuse(fmt::format("{} has two sizes in {}", label, ops::describe(term.value)));
      Ints order = site_.axes({}, term.labels.size());
      std::rotate(order.begin() + first + 1, order.begin() + again, order.begin() + again + 1);
      const Value steps = arange_like(term.value, first) * (size(term.value, {again}) + 1);
      term.value = gather(flatten(permute(term.value, order), first, first + 1), steps, first);
      term.labels.erase(second--, 1);
    }
  }

  Term product(Term a, Term b, const Labels& needed) const {
    // A dim of 1 broadcasts, so its label is dropped from that term.
    for (const char label : Labels(a.labels)) {
      if (!has(b.labels, label) || a.dim(label) == b.dim(label)) continue;
      if (Term& unit = a.dim(label) == 1 ? a : b; unit.dim(label) == 1) {
        unit.keep(only(unit.labels, [&](char other) { return other != label; }));
      } else if (!maybe_equal(a.dim(label), b.dim(label))) {
        refuse(fmt::format("{} is {} in {}, but {} in {}",
                           label < 'A' ? "a dim of the ellipsis" : std::string(1, label),
                           to_string(a.dim(label)), ops::describe(a.value), to_string(b.dim(label)),
                           ops::describe(b.value)));
      }
    }
    a.keep(needed + b.labels);
    b.keep(needed + a.labels);
    const Labels batch =
        only(a.labels, [&](char label) { return has(b.labels, label) && has(needed, label); });
    const Labels summed = only(a.labels, [&](char label) { return !has(needed, label); });
    const Labels rows = only(a.labels, [&](char label) { return !has(b.labels, label); });
    const Labels columns = only(b.labels, [&](char label) { return !has(a.labels, label); });
    const Labels all = batch + rows + columns;
    if (summed.empty()) return {a.arranged(all) * b.arranged(all), all};

    const auto matrices = [&](const Term& term, const Labels& first, const Labels& second) {
      const auto merged = [](const Value& x, std::int64_t axis, std::int64_t dims) {
        return dims == 0 ? unsqueeze(x, {axis}) : flatten(x, axis, axis + dims - 1);
      };
      const Value x =
          merged(term.arranged(batch + first + second), std::ssize(batch), std::ssize(first));
      return merged(x, std::ssize(batch) + 1, std::ssize(second));
    };
    const Value result = matmul(matrices(a, rows, summed), matrices(b, summed, columns));
    // This product of sums is read for its shape alone.
    a.keep(all);
    b.keep(all);
    return {reshape_like(result, a.arranged(all) * b.arranged(all)), all};
  }

  const ops::CallSite& site_;
  std::string equation_;
  std::size_t ellipsis_dims_ = 0;
};

}  // namespace

Value einsum(std::string_view equation, const Values& operands, std::source_location where) {
  const ops::CallSite site("einsum", operands, where);
  return Einsum(site, equation).run(operands);
}

}  // namespace gradcut
