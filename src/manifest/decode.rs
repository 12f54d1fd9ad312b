//! Turns the bytes of a file into text.

use encoding_rs::{DecoderResult, UTF_8};

use super::stream::ReadError;

/// Decodes UTF-8, or UTF-16 that begins with a byte-order mark. Decoding stops at the first byte
/// that is not text, so no replacement character can get into a value.
pub fn decode(bytes: &[u8]) -> Result<String, ReadError> {
    let mut decoder = UTF_8.new_decoder();
    let capacity = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
    let mut text = String::with_capacity(capacity.unwrap_or_default());
    let (result, _) = decoder.decode_to_string_without_replacement(bytes, &mut text, true);
    if result != DecoderResult::InputEmpty {
        let line = 1 + text.matches('\n').count();
        let problem = format!("this is not {}; save the file as that", decoder.encoding().name());
        return Err(ReadError { line, problem });
    }
    text.shrink_to_fit();
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utf_8_and_utf_16_read_alike() {
        let text = "a: é数😀\n";
        let marked = format!("\u{feff}{text}");
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.as_bytes(), marked.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes).unwrap(), text);
        }
        assert_eq!(decode(b"").unwrap(), "");
    }

    #[test]
    fn bytes_that_are_not_text_are_refused_with_their_line() {
        let latin_1 = &b"a\n\xe9b"[..];
        let cut_short = b"a\n\xe6\x95";
        let half_a_pair = b"\xff\xfe\n\0\x00\xd8a\0";
        let odd_length = b"\xff\xfe\n\0a";
        for bytes in [latin_1, cut_short, half_a_pair, odd_length] {
            let error = decode(bytes).unwrap_err();
            assert_eq!(error.line, 2, "{error:?}");
        }
    }
}
