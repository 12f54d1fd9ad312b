//! Counts the parts of a reply before it is decoded, since two bytes can become a hundred.

use prost::decode_length_delimiter as varint;

/// A table may have 128,000 buckets, unless its cluster allows more.
pub const MOST_PARTS: usize = 500_000;
/// As deep as any reply's messages nest.
const DEPTH: usize = 4;

pub fn is_too_many(body: &[u8]) -> bool {
    let mut count = 0;
    count_parts(body, DEPTH, &mut count);
    count > MOST_PARTS
}

/// It knows no schema, so text that reads as a message counts as one. `None` where it does not.
fn count_parts(mut body: &[u8], depth: usize, count: &mut usize) -> Option<()> {
    while !body.is_empty() && *count <= MOST_PARTS {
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
