//! Reads Doris's recycle bin.

use super::pool::{Pool, refused};
use crate::{
    engine::{doris::dialect::quote, error::Result},
    schema::{Partition, TableId},
};

/// Whether the bin is known not to have that partition of the table. Only ADMIN may look.
pub async fn lacks(pool: &Pool, table: TableId, partition: &Partition) -> Result<bool> {
    let mut session = pool.session().await?;
    if !session.is_admin() {
        return Ok(false);
    }
    let name = quote::value(&partition.name).map_err(refused)?;
    let entries = session.read(&format!("SHOW CATALOG RECYCLE BIN WHERE NAME = {name}")).await?;
    let ids = [table.to_string(), partition.id.to_string()];
    Ok(!entries.iter().any(|row| [row.text("TableId"), row.text("PartitionId")] == ids))
}
