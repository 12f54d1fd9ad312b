//! Damages valid input, for the tests that feed it to a parser.

use fastrand::Rng;

/// What means something to one parser or another, with a space between each two.
const TOKENS: &str = "` ' \" \\ ( ) < > [ ] { } , : ; -- /* / $ \n \0 é 𝄞 - 0 -1 2147483647 4294967296 \
                      9223372036854775807 1e999 null NULL";

pub fn token(dice: &mut Rng) -> &'static str {
    dice.choice(Vec::from_iter(TOKENS.split(' '))).unwrap()
}

pub fn garble(dice: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..dice.usize(1..4) {
        let start = dice.usize(..=bytes.len());
        let span = start..bytes.len().min(start + dice.usize(..12));
        match dice.u8(..8) {
            0 => bytes.truncate(start),
            1 => _ = bytes.drain(span),
            2 => _ = bytes.splice(start..start, bytes[span].repeat(dice.usize(1..20))),
            3 => _ = bytes.splice(span, token(dice).bytes()),
            4 => _ = bytes.splice(start..start, token(dice).bytes()),
            // These keep the length, so that a message still decodes.
            5 => bytes[span].iter_mut().take(1).for_each(|byte| *byte = dice.u8(..)),
            _ => bytes[span].iter_mut().take(1).for_each(|byte| *byte ^= 1 << dice.u8(..4)),
        }
    }
}

pub fn garbled(dice: &mut Rng, text: &str) -> String {
    let mut bytes = Vec::from(text);
    garble(dice, &mut bytes);
    String::from_utf8_lossy(&bytes).into()
}

/// How many inputs a parser gets: `usual`, or `$FUZZ` times as many.
pub fn rounds(usual: u64) -> std::ops::Range<u64> {
    0..usual * std::env::var("FUZZ").map_or(1, |times| times.parse().expect("FUZZ is a number"))
}
