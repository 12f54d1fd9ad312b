//! Counts the parts of a reply before it is decoded, since a part of two bytes can take a hundred
//! in memory.

use prost::decode_length_delimiter as varint;

/// The limit leaves room for a table with 128,000 buckets, which is Fluss's default maximum.
pub const MOST_PARTS: usize = 500_000;
/// No reply's messages nest deeper than this.
const DEPTH: usize = 4;

pub fn is_too_many(body: &[u8]) -> bool {
    let mut count = 0;
    count_parts(body, DEPTH, &mut count);
    count > MOST_PARTS
}

/// Adds the length-delimited fields of `body` to `count`. It knows no schema, so text that happens
/// to read as a message is counted as one. Returns `None` if `body` is no message.
fn count_parts(mut body: &[u8], depth: usize, count: &mut usize) -> Option<()> {
    while !body.is_empty() && *count <= MOST_PARTS {
        // The lowest three bits of a field's key are its protobuf wire type.
        match varint(&mut body).ok()? & 7 {
            0 => _ = varint(&mut body).ok()?,
            1 => body = body.get(8..)?,
            5 => body = body.get(4..)?,
            2 => {
                let length = varint(&mut body).ok()?;
                let part = body.split_off(..length)?;
                *count += 1;
                if depth > 1 {
                    count_parts(part, depth - 1, count);
                }
            }
            // A group's start or end, which the decoder skips.
            3 | 4 => {}
            _ => return None,
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::engine::fluss::client::wire::messages::{
        BucketMetadata, MetadataResponse, TableMetadata,
    };

    #[test]
    fn parts_count_at_any_depth_and_behind_any_field() {
        let reply = |buckets: usize| {
            let buckets = vec![BucketMetadata::default(); buckets];
            let tables = vec![TableMetadata { buckets, ..TableMetadata::default() }];
            MetadataResponse { tables, ..MetadataResponse::default() }.encode_to_vec()
        };
        assert!(!is_too_many(&reply(128_000)));
        let unknown_fields = b"\x79\0\0\0\0\0\0\0\0\x7d\0\0\0\0\x7b\x7c\x78\x01";
        assert!(is_too_many(&[&unknown_fields[..], &reply(MOST_PARTS)].concat()));
    }
}
