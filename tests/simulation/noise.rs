//! Damages valid input, for the tests that feed it to a parser.

use fastrand::Rng;

/// Tokens that mean something to one parser or another, separated by spaces.
const TOKENS: &str = "` ' \" \\ ( ) < > [ ] { } , : ; -- /* / $ \n \0 é 𝄞 - 0 -1 2147483647 4294967296 \
                      9223372036854775807 1e999 null NULL";

pub fn token(rng: &mut Rng) -> &'static str {
    rng.choice(Vec::from_iter(TOKENS.split(' '))).unwrap()
}

pub fn garble(rng: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=bytes.len());
        let span = start..bytes.len().min(start + rng.usize(..12));
        match rng.u8(..8) {
            0 => bytes.truncate(start),
            1 => _ = bytes.drain(span),
            2 => _ = bytes.splice(start..start, bytes[span].repeat(rng.usize(1..20))),
            3 => _ = bytes.splice(span, token(rng).bytes()),
            4 => _ = bytes.splice(start..start, token(rng).bytes()),
            // These two edits keep the length, so that a message still decodes.
            5 => bytes[span].iter_mut().take(1).for_each(|byte| *byte = rng.u8(..)),
            _ => bytes[span].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.u8(..4)),
        }
    }
}

pub fn garbled(rng: &mut Rng, text: &str) -> String {
    let mut bytes = Vec::from(text);
    garble(rng, &mut bytes);
    String::from_utf8_lossy(&bytes).into()
}

/// The seeds of a parser's inputs: `usual` many, or `$FUZZ` times as many. `$FUZZ_RUN` chooses other
/// ones for each number.
pub fn rounds(usual: u64) -> std::ops::Range<u64> {
    let number = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().expect("a number"));
    let count = usual * number("FUZZ").unwrap_or(1);
    let first = count * number("FUZZ_RUN").unwrap_or(0);
    first..first + count
}
