#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ddpm {

// For the terminal: control characters and bytes that are not UTF-8 become visible escapes, so
// that a file or class name cannot move the cursor or start a line.
std::string printable(std::string_view text);

// Bytes that are not UTF-8 become visible escapes; all else stays. For JSON and TOML.
std::string valid_utf8(std::string_view text);

// Each run of such bytes becomes U+FFFD instead.
std::string with_replacement_marks(std::string_view text);

// `printable`, cut short where it is long: for a name or value that came out of a file.
std::string excerpt(std::string_view text, size_t limit = 100);

bool is_ascii(std::string_view text);
// A NUL counts against it, since no text has one, and UTF-16 is full of them.
bool is_utf8(std::string_view text);
// Refuses by the line, and names the encoding as the cause. `source` names the text in errors.
void require_utf8(std::string_view text, const std::string& source);

// A text file's contents, of under 1 GiB, from the encoding that its byte-order mark names. Without
// a mark the bytes stay as they are, so the caller must check those that it uses.
std::string decoded_text(std::string bytes, const std::string& source);
// The same, refused unless all of it is then UTF-8.
std::string as_utf8(std::string bytes, const std::string& source);

// Unicode's composed form, NFC. A Mac stores the é of a file's name as two characters, and a
// keyboard types it as one.
std::string normal_name(std::string_view name);
// Whether two names, as of a class or a file, differ at most in their Unicode form.
bool is_same_name(std::string_view a, std::string_view b);
// Equal for names that differ only in letter case, in any script, or in their Unicode form.
std::string caseless_name(std::string_view name);

// Without white space at its ends.
std::string_view trimmed(std::string_view text);
// Also without Unicode's other spaces, which come along when text is pasted into a spreadsheet.
std::string_view trimmed_cell(std::string_view text);

// Each part is trimmed as a cell is.
std::vector<std::string> split_at_commas(std::string_view text);

// ASCII letters only, whatever the locale.
std::string lower_case(std::string text);

}  // namespace ddpm
